// The reference controller: it writes an address into the status of each new Service of its class, and no more.
const { createInterface } = require('node:readline');
const { call } = require('./api.cjs');

async function follow() {
  const input = await call('GET', '/api/v1/services?watch=true');
  console.log('watching');
  for await (const line of createInterface({ input })) {
    const { type, object } = JSON.parse(line);
    if (type !== 'ADDED' || object.spec.loadBalancerClass !== 'example.com/reference') continue;
    const status = { loadBalancer: { ingress: [{ ip: '192.0.2.99' }] } };
    (await call('PATCH', `/api/v1/namespaces/default/services/${object.metadata.name}/status`, { status })).resume();
  }
  // The API server drops a watcher that was paused for long.
  return follow();
}
void follow();
