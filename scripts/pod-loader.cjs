// Runs the code that a pod has mounted from ConfigMaps. This is the pod's command, as `node -e THIS FOLDER ARGUMENTS`, so
// that whoever can replace a ConfigMap can't replace the check too. The build fills in the hash.
// Kubernetes and Flux expand what follows a dollar sign, so there is none here.
const { createHash } = require('node:crypto');
const { existsSync, readdirSync, readFileSync } = require('node:fs');
const { createRequire } = require('node:module');
const { join } = require('node:path');
const { compileFunction } = require('node:vm');
const { brotliDecompressSync } = require('node:zlib');

const [, folder = '', command] = process.argv;
// Commander would else take the folder for a command.
process.execArgv = [];

// An image from deploy/Dockerfile has its own copy of the commands.
const ownCopy = '/opt/portlease/dist/portlease.cjs';
if (command && existsSync(ownCopy)) require(ownCopy);
else run();

function run() {
  // The kubelet's own entries begin with a dot.
  const names = readdirSync(folder)
    .filter((name) => !name.startsWith('.'))
    .sort();
  const files = names.map((name) => readFileSync(join(folder, name)));
  const hash = files.reduce((sum, file) => sum.update(file), createHash('sha256'));
  if (hash.digest('hex') !== 'SHA256') {
    console.error(
      'The code is not as it was installed. Delete this workload and the ConfigMaps portlease-bundle-*, and install again.',
    );
    process.exit(1);
  }
  const source = brotliDecompressSync(Buffer.concat(files.filter((_, index) => names[index]?.startsWith('code.'))));
  const main = compileFunction(source.toString(), ['require', 'module', 'exports'], { filename: 'portlease.cjs' });
  main(createRequire(join(folder, 'code')), module, exports);
}
