import { existsSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { ADDRESS, withCluster } from '../support/test-cluster.js';

let k;
withCluster((cluster) => {
  k = cluster;
});

function folder() {
  const out = join(k.plane.folder, 'tunnel');
  onTestFinished(() => rmSync(out, { recursive: true, force: true }));
  return {
    out,
    read: (name) => readFileSync(join(out, name), 'utf8'),
    run: (flags = '') => k.cli(`tunnel --endpoint vps.example.org --out ${out} ${flags}`.trim()),
  };
}

test('it writes a private file for each node, and a second run keeps keys and addresses', async () => {
  const { out, read, run } = folder();
  await k.node('pi-1', [ADDRESS]);
  expect(await run()).toMatchObject({ code: 0, stdout: expect.stringContaining('gateway: 10.255.254.1') });
  const [vps, first] = [read('vps.conf'), read('node-pi-1.conf')];
  writeFileSync(join(out, 'vps.conf'), `\uFEFF${vps.replace('PrivateKey = ', 'privatekey=').replaceAll('\n', '\r\n')}`);
  await k.node('a-new-one', ['192.0.2.11']);
  expect(await run()).toMatchObject({ code: 0 });
  expect([read('vps.conf').startsWith(vps), read('node-pi-1.conf')]).toEqual([true, first]);
  expect(read('node-a-new-one.conf')).toContain('Address = 10.255.254.3/24');
  expect(readdirSync(out).map((name) => statSync(join(out, name)).mode & 0o777)).toEqual([0o600, 0o600, 0o600]);

  const both = read('vps.conf');
  rmSync(join(out, 'node-pi-1.conf'));
  expect(await run()).toMatchObject({
    code: 0,
    stderr: expect.stringContaining('node-pi-1.conf is not in the folder'),
  });
  expect(await run('--subnet 10.9.0.0/24')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('has the subnet 10.255.254.0/24'),
  });
  expect(read('vps.conf')).toBe(both);
});

test('bad input gets its cause, and nothing is written', async () => {
  const { out, run } = folder();
  await k.node('pi-1', ['10.7.0.5']);
  for (const [flags, message] of [
    ['--subnet 10.7.0.0/24', 'overlaps node pi-1'],
    ['--subnet 10.9.0.0/30 --node a --node b', 'has no address left for b'],
    ['--subnet 10.9.0.1/24', "is a host's address"],
    ['--node $(id)', "is not a node's name"],
    ['--endpoint a.org;id', 'is not a host and a port'],
  ])
    expect(await run(flags)).toMatchObject({ code: 1, stderr: expect.stringContaining(message) });
  expect(existsSync(out)).toBe(false);
});
