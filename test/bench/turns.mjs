// node turns.mjs OTHER_BUILD COMMAND...: runs the command for this checkout and for the other. They take turns by round.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createServer } from 'node:net';

const [build, program, ...args] = process.argv.slice(2);
const folder = process.env.BENCH_FOLDER;
const queue = [];
const server = createServer((socket) => {
  if (queue.push(socket) === 1) socket.write('go');
  socket.resume().on('error', () => {});
  socket.on('close', () => {
    const index = queue.indexOf(socket);
    queue.splice(index, 1);
    if (index === 0) queue[0]?.write('go');
  });
}).listen(`${folder}/turns`);

const sides = [{ BENCH_SAMPLES: `${folder}/ours` }, { BENCH_SAMPLES: `${folder}/theirs`, BENCH_BUILD: build }];
const runs = sides.map((side) =>
  spawn(program, args, { stdio: 'inherit', env: { ...process.env, ...side, BENCH_TURNS: `${folder}/turns` } }),
);
const [[ours], [theirs]] = await Promise.all(runs.map((run) => once(run, 'close')));
server.close();
if (theirs !== 0)
  console.error('The other commit could not run all of these rows. It may lack a feature that they use.');
process.exitCode = ours ?? 1;
