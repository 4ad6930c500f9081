import { isDeepStrictEqual } from 'node:util';
import { CONFIG_NAME, type ConfigSource, textIn } from '../config/source.js';
import { unknownNamespaces } from '../config/unknown-namespaces.js';
import type { ConfigMap } from '../kube/objects.js';
import type { DryRunLedger } from '../ledger/dry-run.js';
import { describeChanges } from '../messages/config-changes.js';
import { describeProblem } from '../messages/problems.js';
import type { Config } from '../model/pool.js';
import type { WorkQueue } from '../reconcile/queue.js';
import { schemaError } from '../schemas/validate.js';
import type { ListingSources } from '../sweep/listing.js';
import { previewConfig } from '../sweep/preview.js';
import { InputError } from '../util/errors.js';
import type { AdmissionRequest, Verdict } from './review.js';

interface ReviewClients extends ListingSources {
  namespace: string;
  config: ConfigSource;
  queue: WorkQueue;
  dryRunLedger(assumed: Config): Promise<DryRunLedger>;
}

/** Refuses a broken config, and warns of what any other would do to running Services. It writes nothing. */
export async function reviewConfig(clients: ReviewClients, request: AdmissionRequest): Promise<Verdict> {
  const { operation, namespace, object, oldObject } = request;
  if (operation === 'DELETE' || namespace !== clients.namespace || schemaError('configMap', object))
    return { warnings: [] };
  const configMap = object as ConfigMap;
  // An edit of a label must go through even while the config is broken.
  const isUnchanged =
    operation === 'UPDATE' && isDeepStrictEqual(configMap.data, (oldObject as ConfigMap | undefined)?.data);
  if (configMap.metadata.name !== CONFIG_NAME || isUnchanged) return { warnings: [] };

  let assumed: Config;
  try {
    assumed = await clients.config.check(textIn(configMap));
  } catch (error) {
    if (error instanceof InputError) return { denial: error.message, warnings: [] };
    throw error;
  }
  clients.queue.checkRoom(1);
  const changes = await clients.queue.run('a preview of the config', async () => {
    const [ledger, state] = await Promise.all([clients.dryRunLedger(assumed), clients.state.get({ assumed })]);
    return previewConfig(clients, { ledger, state });
  });
  const mistakes = (await unknownNamespaces(clients.api, assumed)).slice(0, 5).map(describeProblem);
  return { warnings: [...mistakes, ...describeChanges(changes)], seeAlso: 'portlease plan --config' };
}
