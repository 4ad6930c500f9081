import { test } from 'vitest';
import { pathOf, servicePath } from '../../shared/kube/paths.js';
import { SmallCluster } from '../simulation/small-cluster.js';
import { OWN_NAMESPACE } from '../soak/layout.js';
import { service } from '../support/services.js';

const CONFIG = JSON.stringify({ pools: [{ addresses: ['192.0.2.10'], range: [20000], holdFor: '20s' }] });

async function refusedBySweep(cluster) {
  const { api, scheduler } = cluster;
  const configure = async (text) => {
    const path = pathOf('ConfigMap', OWN_NAMESPACE, 'portlease-config');
    await api.replace(path, { ...(await api.get(path)), data: { 'config.yaml': text } });
    await scheduler.sleep(2000);
  };
  const create = async (name, ports, options) => {
    const object = service(name, ports, options);
    await api.create(pathOf('Service', object.metadata.namespace), object);
    await scheduler.sleep(2000);
  };
  await cluster.start();
  await configure(CONFIG);
  await create('node-port', [{ port: 80, protocol: 'TCP', nodePort: 30080 }], { type: 'NodePort' });
  await create('holder', [7000]);
  await create('moved', [7000], { namespace: 'other' });
  await api.delete(servicePath('other/moved'));
  await scheduler.sleep(2000);

  // Only a sweep reconciles it under the mended config. The sweep's lists don't show that 30080 is a node port.
  await configure('pools: broken');
  await create('late', [30080]);
  await configure(CONFIG);
  await cluster.throughout(5, 'the hold keeps it waiting', async () => !(await cluster.shown('default/late')));
  await cluster.within(15, 'it has the port', async () => (await cluster.shown('default/late')) === '192.0.2.10:20000');
}

test("a Service that is refused in a sweep's repair gets its port when the hold ends, and not a sweep later", async () => {
  const cluster = new SmallCluster();
  await cluster.scheduler.run(refusedBySweep(cluster));
});
