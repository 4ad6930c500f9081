// The reference webhooks. `nothing` patches in a port and keeps no record. `k3k` is that project's method, with retries:
// read one ConfigMap, take the lowest free port, write it back.
const { readFileSync } = require('node:fs');
const { createServer } = require('node:https');
const { json } = require('node:stream/consumers');
const { setTimeout: sleep } = require('node:timers/promises');
const { call } = require('./api.cjs');

const [kind, , certFile, , keyFile] = process.argv.slice(2);
const PATH = '/api/v1/namespaces/default/configmaps/k3k';

async function leaseAsK3k(key) {
  for (let limit = 10; ; limit = Math.min(limit * 2, 500)) {
    const configMap = await json(await call('GET', PATH));
    let bitmap = BigInt(`0x0${Buffer.from(configMap.binaryData?.snapshotData ?? '', 'base64').toString('hex')}`);
    let offset = 0n;
    while ((bitmap >> offset) & 1n) offset++;
    bitmap |= 1n << offset;
    const hex = bitmap.toString(16);
    configMap.binaryData = { snapshotData: Buffer.from(hex.length % 2 ? `0${hex}` : hex, 'hex').toString('base64') };
    configMap.data.allocatedPorts += `${key}: ${20000n + offset}\n`;
    if ((await call('PUT', PATH, configMap)).resume().statusCode === 200) return 20000n + offset;
    await sleep(Math.random() * limit);
  }
}

const server = createServer(
  { cert: readFileSync(certFile), key: readFileSync(keyFile) },
  async (incoming, outgoing) => {
    const { apiVersion, request } = await json(incoming);
    const port = kind === 'k3k' ? await leaseAsK3k(`${request.namespace}/${request.name}`) : 20000;
    const steps = [
      { op: 'add', path: '/metadata/annotations', value: { 'portlease.dev/assigned-ports': `80/TCP=${port}` } },
    ];
    const response = { uid: request.uid, allowed: true, patchType: 'JSONPatch', patch: btoa(JSON.stringify(steps)) };
    outgoing
      .setHeader('content-type', 'application/json')
      .end(JSON.stringify({ apiVersion, kind: 'AdmissionReview', response }));
  },
);
server.keepAliveTimeout = 120_000;
server.listen(0, '127.0.0.1', () => console.log(`listening on ${server.address().port}`));
