import { createProgram, run } from './program.js';

// The entry of the pods' bundle, which has only the commands that run in a cluster so that it stays small.
void run(createProgram());
