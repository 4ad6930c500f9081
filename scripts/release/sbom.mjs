import { readFileSync } from 'node:fs';
import { version } from '../bundle.mjs';

/**
 * In CycloneDX: the libraries that are in the bundles, and the image's base. A scanner can't tell those from a bundle.
 * @type {(base: import('./image.mjs').Base) => object}
 */
export function sbomFor(base) {
  /** @type {{ libraries: import('../libraries.mjs').Library[] }} */
  const { libraries } = JSON.parse(readFileSync('dist/libraries.json', 'utf8'));
  const components = libraries.map(({ name, version, license }) => ({
    type: 'library',
    name,
    version,
    purl: `pkg:npm/${name.replace('@', '%40')}@${version}`,
    licenses: license ? [{ expression: license }] : undefined,
  }));
  return {
    bomFormat: 'CycloneDX',
    specVersion: '1.5',
    version: 1,
    metadata: { component: { type: 'application', name: 'portlease', version } },
    components: [
      // One version of a library may be installed in several places.
      ...new Map(components.map((component) => [component.purl, component])).values(),
      { type: 'container', name: base.name, version: base.digest },
    ],
  };
}
