import { execFileSync } from 'node:child_process';
import { copyFileSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { bundle, bundleCli, bundleFunctions, version } from './bundle.mjs';
import { librariesSoFar } from './libraries.mjs';
import { partsOf, writeMountedCode } from './mounted-code.mjs';
import { bundleForPods } from './pod-bundles.mjs';
import { compileSchemas } from './schemas.mjs';

await compileSchemas();
const [{ server, node, mdns }, cli, functions, googleAuth, library] = await Promise.all([
  bundleForPods(),
  bundleCli(),
  bundleFunctions(),
  bundle('google-auth-library'),
  bundle('features/k3k/index.ts', {
    format: 'esm',
    // Some of the bundled libraries are CommonJS, and call require for Node's own modules.
    banner: {
      js: "import{createRequire as __createRequire}from'node:module';const require=__createRequire(import.meta.url);",
    },
  }),
]);

rmSync('dist', { recursive: true, force: true });
mkdirSync('dist/functions', { recursive: true });
writeFileSync('dist/portlease.cjs', cli, { mode: 0o755 });
writeFileSync('dist/library.js', library);
writeFileSync('dist/functions/index.cjs', functions);
writeFileSync('dist/functions/google-auth.cjs', googleAuth);
// For a `--source` that names this file.
writeFileSync('dist/functions/index.js', "import './index.cjs';\n");
writeFileSync('dist/libraries.json', JSON.stringify(librariesSoFar(), null, 2));

writeMountedCode({ server: partsOf(server), node: [...partsOf(node), ['mdns.cjs', Buffer.from(mdns)]] });
// A chart can read only files in its own folder.
copyFileSync('webhook-config.yaml', 'deploy/chart/webhook-config.yaml');

// package.json is the one source of the version.
for (const file of ['deploy/chart/Chart.yaml', 'deploy/chart/charts/code/Chart.yaml'])
  writeFileSync(file, readFileSync(file, 'utf8').replace(/^( *(?:app)?version:) .*$/gim, `$1 ${version}`));

execFileSync(process.execPath, ['node_modules/typescript/bin/tsc', '-p', 'scripts/tsconfig.types.json'], {
  stdio: 'inherit',
});
