import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { parse, stringify } from 'yaml';
import { saveRecord } from '../../features/used-ports/record.js';
import { CONFIG_WEBHOOK_PATH } from '../../server/webhook.js';
import { NAMESPACE } from '../support/client.js';
import { ROOT } from '../support/processes.js';
import { assigned, service } from '../support/services.js';
import { CLIENT, NODE, onNode, withInstallableLab } from './lab/lab.js';

const k = withInstallableLab();

const shipped = (file) => parse(readFileSync(`${ROOT}/deploy/${file}`, 'utf8'));

test('a real Prometheus scrapes an installation as shipped, and raises each alert for its cause', async () => {
  expect((await k.cli('install --no-node')).code).toBe(0);
  await expect(k.configure('pools: 1')).rejects.toThrow('check-config.portlease.dev');

  const config = shipped('scrape-config.yaml');
  // It runs on the node and not in a pod, and its alerts don't wait for minutes.
  config.scrape_configs[0].kubernetes_sd_configs[0].kubeconfig_file = k.kubeconfig;
  const rules = readFileSync(`${ROOT}/deploy/alerts.yaml`, 'utf8').replaceAll(/for: \d+m/g, 'for: 1s');
  const settings = {
    global: { scrape_interval: '1s', evaluation_interval: '1s' },
    rule_files: [k.file('alerts.yaml', rules)],
  };
  const file = k.file('prometheus.yaml', stringify({ ...settings, ...config }));
  await k
    .start(
      onNode(
        process.env.PROMETHEUS,
        `--config.file=${file}`,
        `--storage.tsdb.path=${file}.data`,
        `--web.listen-address=${NODE}:9090`,
      ),
    )
    .says(/ready to receive/);
  const ask = async (path) => (await (await fetch(`http://${NODE}:9090/api/v1/${path}`)).json()).data;
  const targets = async () => (await ask('targets')).activeTargets;
  await expect.poll(targets).toMatchObject([{ health: 'up' }]);
  const firing = () =>
    expect.poll(async () =>
      (await ask('alerts')).alerts.flatMap(({ state, labels }) => (state === 'firing' ? labels.alertname : [])).sort(),
    );
  await firing().toEqual([]);

  // No Prometheus Operator runs here, so the PodMonitor is only compared with the target.
  const { selector, podMetricsEndpoints } = shipped('pod-monitor.yaml').spec;
  const [[pod], [target]] = [await k.serverPods(), await targets()];
  expect(pod.metadata.labels).toMatchObject(selector.matchLabels);
  expect(podMetricsEndpoints).toEqual([{ port: target.discoveredLabels.__meta_kubernetes_pod_container_port_name }]);

  await k.configure({ pools: [{ namespaces: ['other'] }] });
  // A Service that is admitted under the old config would keep its port.
  await expect.poll(async () => assigned(await k.create(service('unwanted'), { dryRun: 'All' }))).toBeUndefined();
  await k.create(service('unwanted'));
  await firing().toEqual(['PortleaseServicesPending']);
  await k.delete('unwanted');
  const mapping = {
    port: 80,
    protocol: 'TCP',
    holder: 'default/a',
    pool: 'default',
    address: NODE,
    gateway: CLIENT,
    nonce: '00',
    until: 0,
  };
  const record = { users: [], mappings: [{ ...mapping, failure: { code: 'silent' } }] };
  await saveRecord(k.api, { namespace: NAMESPACE, name: 'portlease-node-node' }, undefined, record);
  await firing().toEqual(['PortleaseRouterFailing']);
  await k.api.delete(CONFIG_WEBHOOK_PATH);
  await expect.poll(() => k.configure('pools: 1')).toEqual([]);
  await firing().toEqual(['PortleaseConfigBroken', 'PortleaseRouterFailing']);
});
