// Stands for js-yaml, with which client-node reads a kubeconfig, so that the pods' bundle has one YAML parser and not two.
import { parse } from 'yaml';

export default { load: parse };
