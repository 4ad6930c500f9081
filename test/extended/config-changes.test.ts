import { expect, test } from 'vitest';
import { stringify } from 'yaml';
import { NAMESPACE } from '../support/client.js';
import { service } from '../support/services.js';
import { ADDRESS, onePool, withCluster } from '../support/test-cluster.js';

let k;
withCluster((cluster) => {
  k = cluster;
});

const NAMES = ['a', 'b', 'c', 'd', 'e'];

/** Five Services that ask for 80, so that four are in the range. */
async function running() {
  const replica = await k.run();
  for (const name of NAMES) {
    await k.create(service(name));
    await k.served(name);
  }
  await k.registerConfigCheck(replica);
  return replica;
}

const planWith = (config, flags = '') => k.cli(`plan --config ${k.file('next.yaml', stringify(config))}${flags}`);

test('plan and the webhook both foretell the moves that a config then makes', async () => {
  await running();
  const next = onePool({ reserved: ['20000-20003'] });
  const planned = await planWith(next, ' -o json');
  const changes = JSON.parse(planned.stdout);
  expect([planned.code, changes.map(({ service }) => service)]).toEqual([
    1,
    NAMES.slice(1).map((name) => `default/${name}`),
  ]);
  expect(await k.served('b')).toEqual([20000]);
  expect(await k.configure(next)).toEqual(changes.map(({ service, notes }) => `${service} ${notes}`));
  for (const { service, ports } of changes) await k.shows(service, [ports[0].outsidePort]);
  expect(await k.served('a')).toEqual([80]);
});

test.each([
  ['a narrower range', onePool({ range: 30 }), 0, /^$/],
  ['another address', onePool({ addresses: ['192.0.2.11'] }), 1, /default\/a .*would lose the address 192.0.2.10/],
  [
    'one more address',
    onePool({ addresses: [ADDRESS, '192.0.2.11'] }),
    0,
    /would be opened on the new address 192.0.2.11/,
  ],
  [
    'a data plane that moves no port',
    onePool({ dataPlane: 'status-only' }),
    1,
    /default\/b .*would close 80\/TCP on port 20000/,
  ],
  ['another name for the pool', onePool({ name: 'renamed' }), 0, /would lose its pool default/],
])('with %s, plan and the webhook say what changes', async (_, config, code, said) => {
  await running();
  const before = await k.leases();
  expect(await planWith(config)).toMatchObject({ code, stdout: expect.stringMatching(said) });
  expect(await k.leases()).toEqual(before);
  expect((await k.configure(config)).join('\n')).toMatch(said);
});

test('a broken or emptied config is refused with the usual message, but not while portlease is down', async () => {
  const replica = await running();
  await expect(k.configure('pools:\n  - rnage: 1\n')).rejects.toThrow(/line 2.*rnage/);
  await expect(k.configure('# nothing\n')).rejects.toThrow('the defaults would change how default/');
  expect((await k.cliJson('doctor')).find(({ check }) => check === 'edits')).toMatchObject({
    level: 'ok',
    message: expect.stringContaining('refuses'),
  });
  await replica.stop();
  expect((await k.cliJson('doctor')).find(({ check }) => check === 'edits').level).toBe('warning');
  await k.configure('pools:\n  - rnage: 1\n');

  const { stderr } = await k.serve(['--metrics-port=0']);
  const metrics = await fetch(`http://127.0.0.1:${/"metricsPort":(\d+)/.exec(stderr)[1]}/metrics`);
  expect(await metrics.text()).toContain('portlease_config_broken 1');
  await k.kubectl(`-n ${NAMESPACE} annotate configmap portlease-config meta.helm.sh/release-name=mine`);
  expect((await k.cliJson('doctor')).find(({ check }) => check === 'config').remedy).toContain(
    'config value of the Helm release mine',
  );
});
