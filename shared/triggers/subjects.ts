import { CONFIG_NAME } from '../config/source.js';
import { helperNameIn } from '../dataplanes/helpers.js';
import { InputError, quote } from '../errors.js';
import { isServiceKey } from '../kube/service.js';

/** An object that an event is about. `resource` is the lower-case plural. */
export interface ObjectRef {
  resource: string;
  namespace?: string;
  name?: string;
}

/** All that is taken from an event: where to look. Nothing else in it is believed. */
export interface Targets {
  services: string[];
  /** Names of DaemonSets in portlease's namespace. */
  helpers: string[];
  everything: boolean;
}

export const EVERYTHING: ObjectRef = { resource: 'services' };

export function targetsOf(objects: ObjectRef[], ownNamespace: string): Targets {
  const services = new Set<string>();
  const helpers = new Set<string>();
  let everything = false;
  for (const { resource, namespace, name } of objects) {
    const ours = namespace === ownNamespace;
    if (resource === 'services' && name) {
      const holder = `${namespace ?? ''}/${name}`;
      if (!isServiceKey(holder)) throw new InputError(`${quote(holder)} is not a Service's namespace and name`);
      services.add(holder);
    } else if (ours && (resource === 'daemonsets' || resource === 'pods') && name) {
      const helper = helperNameIn(name);
      if (helper) helpers.add(helper);
    } else {
      everything ||=
        resource === 'services' || resource === 'nodes' || (ours && resource === 'configmaps' && name === CONFIG_NAME);
    }
  }
  return { services: [...services], helpers: [...helpers], everything };
}
