import { expect, onTestFinished, test } from 'vitest';
import { findProgram, fromCondaForge } from '../../cli/dev/binaries.js';
import { serviceAccountUser } from '../../cli/installation/objects.js';
import { WEBHOOK_PATH } from '../../server/webhook.js';
import { helperName } from '../../shared/annotations/helper-objects.js';
import { OLDEST_MINOR } from '../../shared/kube/version.js';
import { NAMESPACE } from '../support/client.js';
import { portsOf, service } from '../support/services.js';
import { onePool, TestCluster } from '../support/test-cluster.js';

async function clusterOf(minor) {
  const packages = ['etcd', `kubernetes-server=${minor}`, `kubernetes-client=${minor}`];
  const folder = await fromCondaForge(`kubernetes-${minor}`, packages, console.error);
  const k = await TestCluster.start([], { ...process.env, KUBEBUILDER_ASSETS: folder });
  onTestFinished(() => k.stop());
  expect((await k.api.get('/version')).gitVersion).toContain(`v${minor}.`);
  return k;
}

// CI always has conda-forge, which is where other versions come from.
const withConda = test.runIf(
  process.env.CI || ['micromamba', 'conda'].some((name) => findProgram(name, process.env.PATH.split(':'))),
);

withConda(
  'on the oldest supported Kubernetes, it installs, and serves and releases under its own RBAC and policies',
  async () => {
    const k = await clusterOf(`1.${OLDEST_MINOR}`);
    await k.configure(onePool());
    expect(await k.cli('install --no-wait --no-node')).toMatchObject({ code: 0 });
    await k.api.delete(WEBHOOK_PATH);
    await k.hostPortPod('media', 8096);
    const replica = await k.run(null, [], { env: await k.grantRbac() });
    await k.recorded(/media/);
    await k.create(service('a'));
    await k.create(service('b', [80, 8096], { selector: undefined }));
    await k.endpoints('b', [{ addresses: ['10.42.0.5'] }]);
    await k.shows('b', [20000, 20001]);
    await expect(k.edit(helperName('default/a'), { spec: { ports: portsOf([22]) } })).rejects.toThrow(
      'only portlease may',
    );
    const caBundle = [
      { op: 'add', path: '/webhooks/0/clientConfig/caBundle', value: btoa(k.plane.pair.cert.repeat(2)) },
    ];
    await k.api
      .as(serviceAccountUser(NAMESPACE))
      .call('PATCH', WEBHOOK_PATH, { body: caBundle, contentType: 'application/json-patch+json' });

    await k.configure(onePool({ dataPlane: 'svclb' }));
    await k.told('a', /no forwarding pod is ready/);
    for (const name of ['a', 'b']) await k.delete(name);
    await expect.poll(() => k.held()).toEqual([]);
    expect(replica.stderr).not.toMatch(/"level":"(warn|error)"/);
  },
);

withConda('on the version before it, install and doctor name the minimum', async () => {
  const k = await clusterOf(`1.${OLDEST_MINOR - 1}`);
  expect(await k.cli('install')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('upgrade to 1.31 or later'),
  });
  expect((await k.cli('doctor')).stdout).toMatch(/FAIL +kubernetes .*\n.*upgrade to 1.31/);
});
