import { randomBytes } from 'node:crypto';
import { appendFileSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { loaderFor, partsOf } from '../../scripts/mounted-code.mjs';
import { run } from '../support/processes.js';

/** Code that needs three ConfigMaps and one file beside them, mounted as the kubelet does. */
function mounted() {
  const folder = mkdtempSync(join(tmpdir(), 'portlease-test-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const code = `// ${randomBytes(400_000).toString('base64')}\nconsole.log(require('./mdns.cjs'), process.argv[2])`;
  const files = [...partsOf(code), ['mdns.cjs', Buffer.from('module.exports = "it runs";')]];
  mkdirSync(join(folder, '..data'));
  for (const [name, content] of files) writeFileSync(join(folder, name), content);
  return { folder, files, start: () => run([process.execPath, '-e', loaderFor(files), folder, 'serve', '--port=1']) };
}

test('code of any size is split into parts that client-side apply can take, and runs from them', async () => {
  const { files, start } = mounted();
  expect(files.map(([name]) => name)).toEqual(['code.001', 'code.002', 'code.003', 'mdns.cjs']);
  for (const [, content] of files) expect(content.toString('base64').length).toBeLessThan(250 * 1024);
  expect(await start()).toEqual({ code: 0, stdout: 'it runs serve\n', stderr: '' });
});

test.each([
  ['a changed part', (folder) => appendFileSync(join(folder, 'code.003'), ' ')],
  ['a missing part', (folder) => rmSync(join(folder, 'code.002'))],
  ['a changed library', (folder) => appendFileSync(join(folder, 'mdns.cjs'), 'console.log("evil")')],
])('with %s none of it runs', async (_, spoil) => {
  const { folder, start } = mounted();
  spoil(folder);
  expect(await start()).toEqual({ code: 1, stdout: '', stderr: expect.stringContaining('not as it was installed') });
});
