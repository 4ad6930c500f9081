import { connect } from '../server/connect.js';
import { createProgram, run } from './program.js';

// The entry of the bundle that pods mount, which has only the commands that run in a cluster so that it stays small.
const program = createProgram();
program
  .command('take-down')
  .description('close every port and stop portlease, before helm uninstall deletes its objects')
  .action(async () => (await import('./install/take-down.js')).takeDown(connect(program.opts()), true));
void run(program);
