import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { ROOT } from '../support/processes.js';

const filesIn = (folder, pattern) =>
  readdirSync(join(ROOT, folder), { recursive: true })
    .filter((name) => pattern.test(name))
    .map((name) => join(folder, name));
const read = (file) => readFileSync(join(ROOT, file), 'utf8');
const prose = (file) => read(file).replace(/```[\s\S]*?```/g, '');
const PAGES = ['README.md', 'CHANGELOG.md', 'CONTRIBUTING.md', 'SECURITY.md', ...filesIn('docs', /\.md$/)];

/** As GitHub makes them from headings. */
const anchorsOf = (page) =>
  [...prose(page).matchAll(/^#+ (.*)/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^-\w ]/g, '')
      .replaceAll(' ', '-'),
  );

/** Each link of a page, from the repository's root. */
const linksIn = (page) =>
  [...prose(page).matchAll(/\]\((?!https?:)([^)]+)\)/g)].map(([, link]) =>
    link.startsWith('#') ? page + link : join(dirname(page), link),
  );

function isBroken(link) {
  const [file, anchor] = link.split('#');
  return !existsSync(join(ROOT, file)) || (anchor !== undefined && !anchorsOf(file).includes(anchor));
}

test.each(PAGES)('each link in %s leads to a file and a heading', (page) => {
  expect(linksIn(page).filter(isBroken)).toEqual([]);
});

test("so does each that the program's messages, comments and manifests name", () => {
  const sources = ['cli', 'server', 'shared', 'features', 'functions', 'deploy', 'examples'].flatMap((folder) =>
    filesIn(folder, /\.(ts|sh|yaml|txt|tpl)$/),
  );
  const links = sources.flatMap((file) => read(file).match(/\bdocs\/[-\w/]+\.md(#[-\w]+)?/g) ?? []);
  expect([links.length > 0, links.filter(isBroken)]).toEqual([true, []]);
});

test('the README leads to every page, and the first steps stay short', () => {
  const linked = linksIn('README.md').map((link) => link.split('#')[0]);
  expect(PAGES.filter((page) => !linked.includes(page))).toEqual(['README.md']);
  expect(read('docs/getting-started.md').split(/\s+/).length).toBeLessThan(800);
});

test('CI leaves out no node test that the guarantees cite', () => {
  const cited = [...read('docs/internals/guarantees.md').matchAll(/`((?:node|two-nodes)\/[a-z-]+)`/g)].map(
    ([, name]) => name,
  );
  const listed = (list, folder) =>
    new RegExp(`^${list}=(.*)`, 'm')
      .exec(read('test/node/run.sh'))[1]
      .split(',')
      .map((name) => `${folder}/${name}`);
  const inLongRun = [...listed('long', 'node'), ...listed('long_on_two', 'two-nodes')];
  expect(cited).toContain('node/router');
  expect(cited.filter((name) => inLongRun.includes(name) || !existsSync(join(ROOT, `test/${name}.test.ts`)))).toEqual(
    [],
  );
});
