// Builds a release, pushes its image and its chart, and leaves its files in release/. CONTRIBUTING.md has the steps.
import { createHash } from 'node:crypto';
import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { Command, InvalidArgumentError } from 'commander';
import { version } from '../bundle.mjs';
import { installYaml, pushChart, writeChart } from './chart.mjs';
import { writeOneFile, writePackage } from './cli.mjs';
import { lookUpBase, pushImage } from './image.mjs';
import { sbomFor } from './sbom.mjs';
import { ReleaseError } from './tools.mjs';

/**
 * GitHub spells a repository's owner with capitals, which a registry refuses.
 * @type {(text: string) => string}
 */
function parseRegistry(text) {
  const registry = text
    .trim()
    .toLowerCase()
    .replace(/^oci:\/\/|\/+$/g, '');
  // A first word with no dot or port would be taken for an account on Docker Hub.
  if (/^(localhost|[-\w]+[.:][-\w.:]+)(\/\w[-\w.]*)*$/.test(registry)) return registry;
  throw new InvalidArgumentError('Write it like registry.example.org/team.');
}

/** @type {(options: { registry: string, base: string }) => Promise<void>} */
async function release({ registry, base: baseName }) {
  const { GITHUB_REF_TYPE, GITHUB_REF_NAME } = process.env;
  if (GITHUB_REF_TYPE === 'tag' && GITHUB_REF_NAME !== `v${version}`)
    throw new ReleaseError(`the tag is ${GITHUB_REF_NAME}, and package.json has ${version}: tag it v${version}`);
  const base = lookUpBase(baseName);
  const image = await pushImage(`${registry}/portlease`, base);

  rmSync('release', { recursive: true, force: true });
  mkdirSync('release');
  const chart = `release/portlease-chart-${version}.tgz`;
  writeChart(chart, image);
  writeFileSync('release/install.yaml', installYaml(chart));
  writePackage(`release/portlease-${version}.tgz`, image);
  await writeOneFile('release/portlease.cjs', image);
  writeFileSync('release/sbom.cdx.json', `${JSON.stringify(sbomFor(base), null, 2)}\n`);
  const digests = [
    `base  ${base.name}@${base.digest}`,
    `image ${image.repository}:${image.tag}`,
    `chart ${registry}/charts/portlease:${version}@${pushChart(chart, `${registry}/charts`)}`,
  ].join('\n');
  writeFileSync('release/digests.txt', `${digests}\n`);
  writeFileSync('release/SHA256SUMS', readdirSync('release').sort().map(checksumLine).join(''));
  console.log(`${digests}\nThe files are in release/.`);
}

/** @type {(name: string) => string} */
function checksumLine(name) {
  return `${createHash('sha256')
    .update(readFileSync(`release/${name}`))
    .digest('hex')}  ${name}\n`;
}

const nodeTags = JSON.parse(readFileSync('deploy/chart/node-images.json', 'utf8'));
await new Command('npm run release --')
  .requiredOption('--registry <host/path>', 'where to push the image and the chart', parseRegistry)
  .option('--base <image>', 'an image for amd64 and arm64 that has node and sh', `node:${nodeTags.default}`)
  .action(release)
  .parseAsync()
  .catch((error) => {
    if (!(error instanceof ReleaseError)) throw error;
    console.error(`release: ${error.message}`);
    process.exitCode = 1;
  });
