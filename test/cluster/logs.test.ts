import { expect, test } from 'vitest';
import { asInPod } from '../support/processes.js';
import { service } from '../support/services.js';
import { ADDRESS, onePool, withCluster } from '../support/test-cluster.js';

let k;
withCluster((cluster) => {
  k = cluster;
});

const linesOf = ({ stderr }) =>
  stderr
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));

test("a Service's story can be read from the log, and an idle cluster logs nothing", async () => {
  const replica = await k.run(onePool(), ['--sweep-seconds=1']);
  for (const name of ['a', 'b']) {
    await k.create(service(name, name === 'a' ? [53, 80] : [80]));
    await k.served(name);
  }
  await expect(k.create(service('refused', [53]))).rejects.toThrow('held by default/a');
  await k.create(service('pending', [53], { labels: { replica: 'none' } }));
  await k.told('pending', /PortRefused/);
  await k.delete('b');
  await replica.says(/port released/);

  const story = (name) => linesOf(replica).filter(({ service }) => service === `default/${name}`);
  expect(story('a')).toMatchObject([
    { level: 'info', msg: 'port granted', port: '53/TCP', outsidePort: 53 },
    { level: 'info', msg: 'port granted', port: '80/TCP', outsidePort: 80 },
    { level: 'info', msg: 'status changed', addresses: [ADDRESS], ports: ['53/TCP', '80/TCP'] },
  ]);
  expect(story('b')).toMatchObject([
    { msg: 'port moved', port: '80/TCP', outsidePort: 20000, reason: '80/TCP is held by default/a' },
    { msg: 'status changed', ports: ['20000/TCP'] },
    { msg: 'port released', port: '80/TCP', outsidePort: 20000 },
  ]);
  await k.swept(replica);
  for (const name of ['refused', 'pending'])
    expect(story(name)).toMatchObject([{ msg: 'port refused', port: '53/TCP' }]);

  const before = replica.stderr;
  await k.swept(replica);
  expect(replica.stderr).toBe(before);
});

test('debug says why a reconcile ran, and why it ran again', async () => {
  const replica = await k.run(onePool(), [], { env: { PORTLEASE_LOG_LEVEL: 'debug' } });
  await k.create(service('a'));
  await k.served('a');
  await k.delete('a');
  await replica.says(/port released/);
  const reasons = linesOf(replica).filter(({ level, service }) => level === 'debug' && service === 'default/a');
  expect(reasons.map(({ msg, reason }) => `${msg}: ${reason}`)).toEqual(
    expect.arrayContaining([
      'reconciling: the Service changed',
      'reconciling again: the Service must be read after the mark',
    ]),
  );
});

test.each([
  ['the CLI', (env) => k.serve(['--no-watch'], { tls: [], env })],
  ["the pods' bundle", (env) => k.serve(['--no-watch'], { tls: [], env, program: asInPod().program })],
  ['a function', (env) => k.framework('sweep', { env })],
])("an error's stack names source files in %s", async (_, start) => {
  const relay = await k.relay();
  relay.intercept = () => ({ status: 403 });
  const running = await start(relay.env);
  await fetch(`${running.url}/sweep`, { method: 'POST' });
  await running.says(/"level":"error".*"stack":"[^"]*shared\/kube\/transport\.ts:\d+[^"]*shared\/kube\/api\.ts:\d+/);
});
