import { isDeepStrictEqual } from 'node:util';
import type { Config } from '../allocator/pool.js';
import type { Cluster } from '../cluster.js';
import { CONFIG_NAME, textIn } from '../config/source.js';
import { InputError } from '../errors.js';
import type { ConfigMap } from '../kube/objects.js';
import { describeChanges } from '../messages/config-changes.js';
import { previewConfig } from '../reconcile/preview.js';
import { schemaError } from '../schemas/validate.js';
import type { AdmissionRequest, Verdict } from './review.js';

/** Refuses a broken config, and warns of what any other would do to running Services. It writes nothing. */
export async function reviewConfig(cluster: Cluster, request: AdmissionRequest): Promise<Verdict> {
  const { operation, namespace, object, oldObject } = request;
  if (operation === 'DELETE' || namespace !== cluster.namespace || schemaError('configMap', object))
    return { warnings: [] };
  const configMap = object as ConfigMap;
  // An edit of a label must go through even while the config is broken.
  const isUnchanged =
    operation === 'UPDATE' && isDeepStrictEqual(configMap.data, (oldObject as ConfigMap | undefined)?.data);
  if (configMap.metadata.name !== CONFIG_NAME || isUnchanged) return { warnings: [] };

  let assumed: Config;
  try {
    assumed = await cluster.config.check(textIn(configMap));
  } catch (error) {
    if (error instanceof InputError) return { denial: error.message, warnings: [] };
    throw error;
  }
  cluster.queue.checkRoom(1);
  const changes = await cluster.queue.run(async () => {
    const [ledger, state] = await Promise.all([cluster.dryRunLedger(assumed), cluster.state({ assumed })]);
    return previewConfig(cluster, { ledger, state });
  });
  return { warnings: describeChanges(changes), seeAlso: 'portlease plan --config' };
}
