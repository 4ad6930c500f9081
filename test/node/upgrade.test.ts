import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { NAMESPACE } from '../support/client.js';
import { HELM, ROOT, succeed } from '../support/processes.js';
import { ingress } from '../support/services.js';
import { session } from '../support/traffic.js';
import { answers, exposing, keepCalling, NODE, withInstallableLab } from './lab/lab.js';

const k = withInstallableLab();
const { RELEASE_ROOT } = process.env;

const INSTALLERS = {
  install: (root) => succeed([process.execPath, join(root, 'dist/portlease.cjs'), 'install'], { env: k.env }),
  Helm: (root) => {
    const chart = ['portlease', join(root, 'deploy/chart'), '--namespace', NAMESPACE, '--create-namespace'];
    return succeed([HELM, 'upgrade', '--install', '--wait', ...chart], { env: k.env });
  },
};

test.each(Object.keys(INSTALLERS))(
  'an upgrade from 0.2.0 with %s changes no port or address, and fails no connection',
  async (installer) => {
    await INSTALLERS[installer](RELEASE_ROOT);
    await k.create(exposing('a', [80, '7777/UDP']));
    await k.served('a');
    await k.create(exposing('b', [80]));
    await Promise.all([answers('a', 80), answers('a', 7777, 'UDP'), answers('b', 20000)]);
    const state = () =>
      Promise.all(['a', 'b'].map(async (name) => [ingress(await k.get(name)), (await k.companion(name)).metadata.uid]));
    const before = [await state(), await k.held()];
    const open = await session(NODE, 20000);
    const callers = [keepCalling(80), keepCalling(7777, 'UDP'), keepCalling(20000)];

    await INSTALLERS[installer](ROOT);
    await expect.poll(() => k.serverPods(), { timeout: 60_000, interval: 500 }).toHaveLength(1);
    // Only the new version is left to serve this one, which shows that it leads.
    await k.create(exposing('a', [80], {}, 'later'));
    await answers('a', 20001);
    await k.delete('later');
    await sleep(2000);

    if (installer === 'install') {
      await k.kubectl(`-n ${NAMESPACE} rollout undo deployment/portlease`);
      expect(await k.kubectl(`-n ${NAMESPACE} rollout status deployment/portlease --timeout=60s`)).toMatchObject({
        code: 0,
      });
    }

    expect(await Promise.all(callers.map((stop) => stop()))).toEqual([['a'], ['a'], ['b']]);
    expect(await open.say('unbroken')).toBe('unbroken');
    expect([await state(), await k.held()]).toEqual(before);
  },
);
