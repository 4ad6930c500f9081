import { expect, test } from 'vitest';
import { pathOf } from '../../shared/kube/paths.js';
import { NAMESPACE } from '../support/client.js';
import { ingress } from '../support/services.js';
import { answers, exposing, NODE, withLab } from './lab/lab.js';

const k = withLab();
const addresses = async () => ingress(await k.get('a')).map(({ ip }) => ip);
const daemonSets = () => k.api.list(pathOf('DaemonSet', NAMESPACE));

test('the status lists just the nodes whose pod is ready, and follows the node selector', async () => {
  // Ready, but with no kubelet to start a pod.
  const status = {
    addresses: [{ type: 'InternalIP', address: '192.0.2.11' }],
    conditions: [{ type: 'Ready', status: 'True' }],
  };
  await k.api.create(pathOf('Node'), {
    metadata: { name: 'idle', labels: { lb: 'yes' } },
    spec: { unschedulable: true },
    status,
  });
  await k.runPlane('svclb', { nodeSelector: { lb: 'yes' } });
  await k.create(exposing('a', [80]));
  await k.told('a', /no forwarding pod is ready/);
  expect(await addresses()).toEqual([]);

  await k.kubectl('label node node lb=yes');
  await expect.poll(addresses).toEqual([NODE]);
  await answers('a', 80);
  await k.kubectl('label node node lb-');
  await expect.poll(addresses).toEqual([]);
  await answers('closed', 80);
  await k.kubectl('delete node idle');
  await k.kubectl(`-n ${NAMESPACE} delete pods --field-selector=spec.nodeName=idle --force`);
});

test('updates never surge, a deleted DaemonSet comes back, and a change of data plane takes it away', async () => {
  await k.runPlane('svclb');
  await k.create(exposing('a', [80]));
  await answers('a', 80);
  const [{ metadata, spec }] = await daemonSets();
  expect(spec.updateStrategy.rollingUpdate.maxSurge).toBe(0);
  await k.api.delete(pathOf('DaemonSet', NAMESPACE, metadata.name));
  await expect
    .poll(async () =>
      (await daemonSets()).filter((each) => each.metadata.uid !== metadata.uid && each.status.numberReady),
    )
    .toHaveLength(1);
  await answers('a', 80);

  await k.configure({});
  await expect.poll(async () => [await daemonSets(), await k.forwarded('a')]).toEqual([[], [80]]);
  await answers('a', 80);
});
