// Starts portlease in a pod: the image's own copy if it has one, else the bundle that is mounted beside this file.
const { existsSync, readdirSync, readFileSync } = require('node:fs');
const { compileFunction } = require('node:vm');
const { brotliDecompressSync } = require('node:zlib');

const OWN_COPY = '/opt/portlease/dist/portlease.cjs';

if (existsSync(OWN_COPY)) require(OWN_COPY);
else {
  // In a pod the bundle comes in numbered parts.
  const parts = readdirSync(__dirname)
    .filter((name) => name.startsWith('portlease.cjs.br'))
    .sort();
  const source = brotliDecompressSync(
    Buffer.concat(parts.map((name) => readFileSync(`${__dirname}/${name}`))),
  ).toString();
  compileFunction(source, ['require', 'module', 'exports'], { filename: 'portlease.cjs' })(require, module, exports);
}
