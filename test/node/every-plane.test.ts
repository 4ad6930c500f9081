import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { ingress } from '../support/services.js';
import { answers, CLIENT, exposing, keepCalling, NODE, whoAnswers, withLab } from './lab/lab.js';

const k = withLab();

describe.each(['kube-proxy', 'svclb', 'proxy', 'rootlesskit', 'status-only'])('%s', (plane) => {
  const moves = plane !== 'status-only';
  const own = (port) => (plane === 'rootlesskit' && port <= 1024 ? port + 10000 : port);

  test('a port is exposed, edited, closed, and leased again to another Service', async () => {
    await k.runPlane(plane);
    await k.create(exposing('a', [80, '7777/UDP']));
    await k.shows('a', [own(80), 7777]);
    expect(ingress(await k.get('a'))).toMatchObject([{ ip: NODE, ipMode: moves ? 'Proxy' : 'VIP' }]);
    await answers('a', own(80));
    await answers('a', 7777, 'UDP');

    await k.edit('a', { spec: { ports: exposing('a', [80, 8443]).spec.ports } });
    await answers('a', 8443);
    await answers('a', own(80));
    await answers('closed', 7777, 'UDP');

    await k.delete('a');
    await answers('closed', own(80));
    await k.create(exposing('b', [80]));
    await k.shows('b', [own(80)]);
    await answers('b', own(80));
  });

  test(
    moves
      ? 'two Services that ask for 80 both answer'
      : 'a second Service that asks for 80 is refused, naming the holder',
    async () => {
      await k.runPlane(plane);
      await k.create(exposing('a', [80]));
      if (moves) {
        await k.create(exposing('b', [80]));
        await answers('b', 20000);
      } else {
        await expect(k.create(exposing('b', [80]))).rejects.toThrow('80/TCP is held by default/a');
        await k.create(exposing('b', ['80/UDP']));
        await answers('b', 80, 'UDP');
      }
      await answers('a', own(80));
    },
  );

  test("the node's own port 22 answers throughout, even after an edit while portlease is down", async () => {
    await k.listenOnNode('sshd', 22);
    const running = await k.runPlane(plane);
    const stopCalling = keepCalling(22);

    if (moves) {
      await k.create(exposing('a', [22]));
      await answers('a', (await k.served('a'))[0]);
      await k.create(exposing('b', [80]));
      await answers('b', own(80));
      for (const each of running) each.child.kill('SIGSTOP');
      await k.kubectl('delete mutatingwebhookconfiguration portlease');
      await k.edit('b', { spec: { ports: exposing('b', [80, 22, 6443]).spec.ports } });
      await sleep(2500);
      for (const each of running) each.child.kill('SIGCONT');
      await k.shows('b', [own(80), ...(plane === 'rootlesskit' ? [20000, 20001] : [20001, 20002])]);
      await answers('b', 20001);
    } else await expect(k.create(exposing('a', [22]))).rejects.toThrow('22/TCP is reserved');

    expect(await stopCalling()).toEqual(['sshd']);
  });

  test('source ranges are enforced, or nothing is forwarded', async () => {
    await k.runPlane(plane);
    await k.create(exposing('a', [8080]));
    await answers('a', 8080);
    await k.edit('a', { spec: { loadBalancerSourceRanges: ['203.0.113.0/24'] } });
    await answers('closed', 8080);
    await k.edit('a', { spec: { loadBalancerSourceRanges: ['203.0.113.0/24', `${CLIENT}/32`] } });
    if (plane === 'rootlesskit') {
      await k.told('a', /can't enforce loadBalancerSourceRanges/);
      expect([ingress(await k.get('a')), await whoAnswers(8080)]).toEqual([[], 'closed']);
      return;
    }
    await answers('a', 8080);
    await k.edit('a', { spec: { loadBalancerSourceRanges: ['203.0.113.0/24'] } });
    await answers('closed', 8080);
    // Once all has settled too, and not only while a pod restarts.
    await sleep(plane === 'svclb' ? 5000 : 0);
    await k.served('a');
    expect(await whoAnswers(8080)).toBe('closed');
  });

  test.runIf(['svclb', 'proxy', 'rootlesskit'].includes(plane))(
    'Local and session affinity are forwarded with a warning',
    async () => {
      await k.runPlane(plane);
      const { warnings } = await k.create(
        exposing('a', [8080], { externalTrafficPolicy: 'Local', sessionAffinity: 'ClientIP' }),
      );
      expect(warnings).toMatch(/does not honour externalTrafficPolicy.*does not honour sessionAffinity/);
      await k.told('a', /NotHonoured/);
      await answers('a', 8080);
    },
  );

  test.runIf(['kube-proxy', 'svclb'].includes(plane))(
    'traffic goes on with portlease killed, also in a restricted namespace',
    async () => {
      await k.namespace('strict', { 'pod-security.kubernetes.io/enforce': 'restricted' });
      await k.deploy('c', { namespace: 'strict' });
      await k.runPlane(plane);
      await k.create(exposing('a', [80]));
      await k.create(exposing('c', [80], { namespace: 'strict' }));
      await Promise.all([answers('a', 80), answers('c', 20000)]);
      await k.stopAll();
      await sleep(2000);
      expect([await whoAnswers(80), await whoAnswers(20000)]).toEqual(['a', 'c']);
    },
  );
});
