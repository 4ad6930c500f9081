import { createProgram, run } from './program.js';

// The entry of the bundle that pods mount, which has only `serve`, `agent` and `node` so that it stays small.
void run(createProgram());
