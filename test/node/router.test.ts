import { createSocket } from 'node:dgram';
import { createServer } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { soapRequest } from '../../features/sharing/routers/upnp-messages.js';
import { pathOf } from '../../shared/kube/paths.js';
import { parseRecord } from '../../shared/records/used-ports.js';
import { MERGE, NAMESPACE } from '../support/client.js';
import { installTraefikClass, traefikService } from '../support/ingress.js';
import { succeed } from '../support/processes.js';
import { shareCompanion } from '../support/router.js';
import { pinned } from '../support/services.js';
import { answers, CLIENT, exposing, NODE, onNode, withInstallableLab } from './lab/lab.js';
import {
  answersWan,
  callFromWan,
  mappedPorts,
  REPORTED_WAN,
  restartRouter,
  UPNP_PORT,
  whoAnswersWan,
} from './lab/router.js';

const k = withInstallableLab();

const routed = (ports = 'true', more = {}) => ({ annotations: { 'portlease.dev/router': ports, ...more } });

async function install() {
  expect(await k.cli('install')).toMatchObject({ code: 0 });
  await k.configure({ pools: [{ router: { namespaces: ['default'] } }] });
  await sleep(2100);
}

const nodePods = () =>
  k.api.list(pathOf('Pod', NAMESPACE), { query: { labelSelector: 'app.kubernetes.io/component=node' } });

async function setNodeRunning(running) {
  const patch = { spec: { template: { spec: { nodeSelector: { stopped: running ? null : 'yes' } } } } };
  await k.api.call('PATCH', pathOf('DaemonSet', NAMESPACE, 'portlease-node'), { body: patch, contentType: MERGE });
  await expect.poll(async () => (await nodePods()).length, { timeout: 60_000 }).toBe(running ? 1 : 0);
}

test('a WAN client reaches a game by each protocol, also after restarts, and never reaches the next holder of its port', async () => {
  await install();
  for (const [index, via] of ['PCP', 'NAT-PMP', 'UPnP'].entries()) {
    const port = 7000 + index;
    await restartRouter(k, via);
    await k.create(exposing('a', [port, `${port}/UDP`], routed('true', { 'portlease.dev/publish': 'true' }), 'game'));
    await k.showsOn('game', [REPORTED_WAN]);
    await Promise.all([answersWan('a', port), answersWan('a', port, 'UDP')]);
    expect((await callFromWan(port)).at(-1)).toBe('198.51.100.2');
    const { announced, events } = await k.cliJson('explain game');
    expect(announced.mappings).toMatchObject([
      { via, port },
      { via, port },
    ]);
    // The ConfigMap's first values had the router's address already.
    expect([announced.configMap.data.OUTSIDE_HOST, events]).toMatchObject([REPORTED_WAN, [{ reason: 'PortPublic' }]]);

    await restartRouter(k, via);
    await answersWan('a', port);

    // The node's process stops, the router forgets, and a new process maps the port again.
    await setNodeRunning(false);
    await restartRouter(k, via);
    await setNodeRunning(true);
    await Promise.all([answersWan('a', port), answersWan('a', port, 'UDP')]);

    await setNodeRunning(false);
    const [{ port: inside }] = (await shareCompanion(k, 'default/game')).spec.ports;
    await k.delete('game');
    // Neither the port that the router leads to, nor the public one, goes to another Service meanwhile.
    const next = exposing('b', [port], pinned(`${port}=${inside}`), 'next');
    await expect(k.create(next)).rejects.toThrow('is held by share:default/game');
    await k.create(exposing('b', [port], routed(), 'rival'));
    await k.told('rival', /since default\/game has that public port/);
    await k.delete('rival');
    expect(await mappedPorts()).toEqual([port]);
    await setNodeRunning(true);
    await expect.poll(() => k.create(next).catch(() => {})).toBeDefined();
    expect(await mappedPorts()).toEqual([]);
    await answers('b', inside);
    expect(await whoAnswersWan(port)).toBe('closed');
    await k.delete('next');
  }

  // With the node's process running, and the next Service asking at once.
  await k.create(exposing('a', [7100], routed(), 'game'));
  await answersWan('a', 7100);
  const [{ port: inside }] = (await shareCompanion(k, 'default/game')).spec.ports;
  await k.delete('game');
  await expect
    .poll(() => k.create(exposing('b', [7100], pinned(`7100=${inside}`), 'next')).catch(() => {}))
    .toBeDefined();
  expect(await mappedPorts()).toEqual([]);

  await k.create(exposing('a', [7101], routed(), 'game'));
  await answersWan('a', 7101);
  await k.showsOn('game', [REPORTED_WAN]);
  expect((await k.cli('list')).stdout).toMatch(new RegExp(`default/game .* router:${REPORTED_WAN}`));
  expect(await k.cli('doctor')).toMatchObject({ code: 0, stdout: expect.stringContaining(`${REPORTED_WAN} by UPnP`) });
  expect(await k.nodePodMegabytes()).toBeLessThan(55);
  expect(await k.cli('uninstall --yes')).toMatchObject({ code: 0 });
  expect(await mappedPorts()).toEqual([]);
});

/** Listens on the gateway's address until the test ends. */
function respond(port, reply) {
  const socket = createSocket('udp4').bind(port, CLIENT);
  socket.on('message', (message, from) =>
    reply(message, (data, via = socket) => via.send(data, from.port, from.address)),
  );
  onTestFinished(() => void socket.close());
}

function mapForAnotherProgram(port, inside) {
  const type = 'urn:schemas-upnp-org:service:WANIPConnection:1';
  const theirs = soapRequest(type, 'AddPortMapping', {
    NewRemoteHost: '',
    NewExternalPort: port,
    NewProtocol: 'TCP',
    NewInternalPort: inside,
    NewInternalClient: NODE,
    NewEnabled: 1,
    NewPortMappingDescription: 'another program',
    NewLeaseDuration: 600,
  });
  const url = `http://${CLIENT}:${UPNP_PORT}/ctl/IPConn`;
  return succeed(
    onNode('curl', '-sf', '--noproxy', '*', '-H', `SOAPAction: "${type}#AddPortMapping"`, '-d', theirs, url),
  );
}

test("PCP leaves another program's mapping, and a double NAT and a fixed forward are named", async () => {
  await install();
  await restartRouter(k, 'PCP', { alsoUpnp: true });
  await mapForAnotherProgram(7400, 7400);
  await k.create(exposing('a', [7400], routed(), 'game'));
  await k.told('game', /already forwards that port/);
  await k.delete('game');
  await expect.poll(() => k.held()).toEqual([]);
  expect(await mappedPorts()).toEqual([7400]);

  for (const [index, via] of ['PCP', 'NAT-PMP', 'UPnP'].entries()) {
    await restartRouter(k, via, { behindNat: true });
    await k.create(exposing('a', [7401 + index], routed(), `nat${index}`));
    await k.told(`nat${index}`, /DoubleNAT: .*there is a double NAT: .*portlease tunnel/);
    await k.delete(`nat${index}`);
    await expect.poll(() => k.held()).toEqual([]);
  }

  await restartRouter(k, undefined);
  const lifetimes = [];
  respond(5351, (message, send) => {
    if (message[1] === 1) lifetimes.push(message.readUInt32BE(4));
    const reply = Buffer.from(message);
    reply.writeUInt32BE(0x02800000 | (message[1] << 16), 0);
    reply.writeUInt32BE(2 ** 32 - 1, 4);
    send(reply);
  });
  await k.create(exposing('a', [7410], routed(), 'fixed'));
  await k.told('fixed', /has a fixed forward for that port/);
  await k.delete('fixed');
  await expect.poll(() => k.held()).toEqual([]);
  expect(lifetimes).not.toContain(0);
});

test('an old miniupnpd that reports a lease of 0 still counts as mapped', async () => {
  await install();
  await restartRouter(k, undefined);
  let entry = '<errorCode>714</errorCode>';
  const web = createServer((request, response) => {
    const action = request.headers.soapaction?.match(/#(\w+)/)[1];
    const ours = `<NewPortMappingDescription>portlease</NewPortMappingDescription><NewInternalClient>${NODE}</NewInternalClient>`;
    if (action === 'AddPortMapping') entry = `${ours}<NewLeaseDuration>0</NewLeaseDuration>`;
    const values =
      action === 'GetSpecificPortMappingEntry' ? entry : `<NewExternalIPAddress>${REPORTED_WAN}</NewExternalIPAddress>`;
    const description =
      '<service><serviceType>urn:dslforum-org:service:WANIPConnection:1</serviceType><controlURL>/c</controlURL></service>';
    response.end(action ? `<${action}Response>${values}</${action}Response>` : `<root>${description}</root>`);
  }).listen(5002, CLIENT);
  onTestFinished(() => void web.close());
  respond(1900, (_, send) =>
    send(`HTTP/1.1 200 OK\r\nSERVER: Linux MiniUPnPd/1.4\r\nLocation: http://${CLIENT}:5002/\r\n\r\n`),
  );
  await k.create(exposing('a', [7500], routed(), 'game'));
  await k.showsOn('game', [REPORTED_WAN]);
  const [mapping] = parseRecord(await k.api.get(pathOf('ConfigMap', NAMESPACE, 'portlease-node-node'))).mappings;
  expect(mapping.until - Date.now()).toBeLessThan(180_000);
  await k.delete('game');
  await expect.poll(() => k.held()).toEqual([]);
});

test('a router that grants another port, refuses, has the port, or gives no usable answer leads to an Event', async () => {
  await install();
  const fails = async (port, pattern) => {
    await k.create(exposing('a', [port], routed(), `p${port}`));
    await k.told(`p${port}`, pattern);
    await k.showsOn(`p${port}`, [NODE]);
    await answers('a', port);
  };
  await restartRouter(k, 'PCP');
  await fails(
    1020,
    /NotMapped: 1020\/TCP is not mapped, since the router 192.0.2.1 granted another port.*: free or allow/,
  );
  await expect.poll(mappedPorts).toEqual([]);
  expect(await k.cli('doctor')).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(/WARN +announce +default\/p1020/),
  });
  await k.delete('p1020');
  // A router that has stopped speaking PCP could not confirm that the mapping is gone.
  await expect.poll(() => k.held()).toEqual([]);

  await restartRouter(k, 'UPnP');
  await fails(1021, /refused it \(UPnP error 606\): allow it there/);
  await mapForAnotherProgram(7200, 9);
  await fails(7200, /already forwards that port/);
  await Promise.all(['p1021', 'p7200'].map((name) => k.delete(name)));
  await expect.poll(() => k.held()).toEqual([]);
  expect(await mappedPorts()).toEqual([7200]);

  // Each answer would be a success, if it were whole and came from the gateway.
  await restartRouter(k, undefined);
  await succeed(['ip', 'addr', 'replace', '192.0.2.2/24', 'dev', 'br0']);
  onTestFinished(() => succeed(['ip', 'addr', 'del', '192.0.2.2/24', 'dev', 'br0']));
  const stranger = createSocket('udp4').bind(5351, '192.0.2.2');
  onTestFinished(() => void stranger.close());
  const asked = new Set();
  respond(5351, (message, send) => {
    asked.add(`version ${message[0]} opcode ${message[1]}`);
    const success = Buffer.concat([Buffer.from([message[0], 0x80])], message[0] === 2 ? 24 : 12);
    send(success, stranger);
    send(success.subarray(0, -1));
    send(Buffer.concat([success], 2000));
  });
  const calls = [];
  let padding = ' '.repeat(70_000);
  const web = createServer((request, response) => {
    const action = request.headers.soapaction?.match(/#(\w+)/)[1];
    calls.push(`${request.socket.localAddress} ${action}`);
    const answers = {
      GetExternalIPAddress: `<GetExternalIPAddressResponse><NewExternalIPAddress>${REPORTED_WAN}</NewExternalIPAddress></GetExternalIPAddressResponse>`,
      GetSpecificPortMappingEntry: '<errorCode>714</errorCode>',
      AddPortMapping: '<errorCode>725</errorCode>',
    };
    const description = `<service><serviceType>urn:schemas-upnp-org:service:WANPPPConnection:2</serviceType><controlURL>/control</controlURL></service>`;
    response.end(`<root>${answers[action] ?? description}</root>${padding}`);
  }).listen(5001, '0.0.0.0');
  onTestFinished(() => void web.close());
  respond(1900, (_, send) => {
    for (const host of ['192.0.2.2', CLIENT]) send(`HTTP/1.1 200 OK\r\nLocation: http://${host}:5001/\r\n\r\n`);
  });
  await fails(7300, /answers none of PCP, NAT-PMP and UPnP: turn one on/);
  await expect.poll(() => [...asked].sort()).toEqual(['version 0 opcode 0', 'version 2 opcode 0']);
  await expect.poll(() => [...new Set(calls)]).toEqual([`${CLIENT} undefined`]);

  padding = '';
  await k.told('p7300', /grants only mappings that never expire: turn on NAT-PMP/);
});

test('the router gets its mappings while multicast DNS fails', async () => {
  await install();
  await restartRouter(k, 'PCP');
  // A program that does not share the port makes each try to answer for a name fail.
  const script = "require('dgram').createSocket('udp4').bind(5353, () => console.log('bound'))";
  await k.start(onNode(process.execPath, '-e', script)).says(/bound/);
  await installTraefikClass(k);
  await k.configure({ pools: [{ router: { namespaces: ['default'] }, hostNames: { namespaces: '*' } }] });
  await k.create(traefikService());
  await k.create(exposing('b', [80]));
  await expect
    .poll(async () => (await k.kubectl(`-n ${NAMESPACE} logs -l app.kubernetes.io/component=node`)).stdout)
    .toMatch(/"level":"error"/);
  await k.create(exposing('a', [7000], routed()));
  await answersWan('a', 7000);
});
