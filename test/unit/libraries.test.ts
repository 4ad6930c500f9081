import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { ROOT } from '../support/processes.js';

const read = (file) => JSON.parse(readFileSync(join(ROOT, file), 'utf8'));
const { libraries, stubImporters } = read('dist/libraries.json');

test('an audit of the dependencies sees every library that is in a bundle', () => {
  const { packages } = read('package-lock.json');
  expect(libraries.map(({ name }) => name)).toEqual(expect.arrayContaining(['express', 'multicast-dns']));
  expect(libraries.filter(({ folder }) => packages[folder].dev).map(({ name }) => name)).toEqual([]);
});

// If this fails after an update, read how the file now uses what scripts/bundle.mjs stubs out. If portlease can reach
// that, take the stub away. Otherwise copy the new digest from dist/libraries.json.
test('each file of a library that imports a stub is as it was when that was found safe', () => {
  expect(stubImporters).toEqual(read('test/fixtures/stub-importers.json'));
});
