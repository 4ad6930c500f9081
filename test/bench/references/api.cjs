const { once } = require('node:events');
const { readFileSync } = require('node:fs');
const { Agent, request } = require('node:https');

const { clusters, users } = JSON.parse(readFileSync(process.env.KUBECONFIG, 'utf8'));
const { server, 'certificate-authority-data': ca } = clusters[0].cluster;
const agent = new Agent({ keepAlive: true, ca: atob(ca) });

exports.call = async (method, path, body) => {
  const headers = {
    authorization: `Bearer ${users[0].user.token}`,
    'content-type': method === 'PATCH' ? 'application/merge-patch+json' : 'application/json',
  };
  return (
    await once(request(server + path, { method, agent, headers }).end(body && JSON.stringify(body)), 'response')
  )[0];
};
