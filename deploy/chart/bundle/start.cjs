// Starts portlease in a pod: the image's own copy if it has one, else the bundle that is mounted beside this file.
const { existsSync, readFileSync } = require('node:fs');
const { compileFunction } = require('node:vm');
const { brotliDecompressSync } = require('node:zlib');

const OWN_COPY = '/opt/portlease/dist/portlease.cjs';

if (existsSync(OWN_COPY)) require(OWN_COPY);
else {
  const source = brotliDecompressSync(readFileSync(`${__dirname}/portlease.cjs.br`)).toString();
  compileFunction(source, ['require', 'module', 'exports'], { filename: 'portlease.cjs' })(require, module, exports);
}
