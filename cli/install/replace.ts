import { listLoadBalancers } from '../../shared/cluster/list-services.js';
import type { OtherLoadBalancer } from '../../shared/config/other-load-balancers.js';
import { findOtherLoadBalancers, namesOf } from '../../shared/config/other-load-balancers.js';
import type { Api } from '../../shared/kube/api.js';
import { hasCode, ignoring, isRetryable } from '../../shared/kube/api-error.js';
import { pathOf, servicePath } from '../../shared/kube/paths.js';
import { keyOf } from '../../shared/kube/service.js';
import type { Portlease } from '../../shared/portlease.js';
import { InputError } from '../../shared/util/errors.js';
import { CLEANUP_FINALIZER, FINALIZER_REMOVAL } from '../inspect/finalizer.js';
import { storeConfig, withSettings } from '../installation/config-edit.js';
import { someOf, waitFor } from '../io/terminal.js';
import { turningOff } from './other-load-balancer.js';
import { TAKEN_OVER, TAKING_OVER, toAdopt } from './replace-plan.js';

const ADOPT_SECONDS = 180;

/** From the other load balancer's end to portlease's serving everything. Each step can be run again. */
export async function takeOver(cluster: Portlease, text: string): Promise<void> {
  const { api } = cluster;
  const running = async (): Promise<OtherLoadBalancer[]> =>
    // The user has confirmed that one which can't be seen is off.
    (await findOtherLoadBalancers(api, await listLoadBalancers(api))).filter(
      ({ isRunning, product }) => isRunning && product !== 'unknown',
    );
  const others = await running();
  for (const other of others) console.log(`\n${turningOff(other)}`);
  if (others.length > 0) console.log('\nYou can interrupt this, and run it again later.');
  await waitFor(Number.POSITIVE_INFINITY, async () => {
    // The API server is away while k3s restarts.
    const left = await running().catch((error: unknown) =>
      isRetryable(error) || hasCode(error, 401, 403) ? others : Promise.reject(error),
    );
    return left.length > 0 ? `${namesOf(left)} to stop` : undefined;
  });

  const unadopted = async (): Promise<string | undefined> => {
    const left = toAdopt(await listLoadBalancers(api), await cluster.ledger.read());
    return left.length > 0 ? `portlease to adopt ${someOf(left.map(keyOf))}` : undefined;
  };
  const adopting = (await unadopted()) ? withSettings(text, TAKING_OVER) : text;
  await storeConfig(cluster, text, adopting);
  const missing = await waitFor(ADOPT_SECONDS, unadopted);
  if (missing)
    throw new InputError(`it waited ${ADOPT_SECONDS} s for ${missing}: see portlease doctor, then run this again`);
  await removeFinalizers(api);
  await storeConfig(cluster, adopting, withSettings(adopting, TAKEN_OVER));
}

/** Nothing else would remove them now, and each would hang its Service's deletion. */
export async function removeFinalizers(api: Api): Promise<void> {
  const holding = await api.list(pathOf('Service'), {}, (service) =>
    !service.spec.loadBalancerClass && service.metadata.finalizers?.includes(CLEANUP_FINALIZER) ? [keyOf(service)] : [],
  );
  const patch = { body: FINALIZER_REMOVAL, contentType: 'application/strategic-merge-patch+json' };
  for (const key of holding.flat()) await api.call('PATCH', servicePath(key), patch).catch(ignoring(404));
}
