import { hasLeader } from '../../shared/kube/election.js';
import { DryRunLedger } from '../../shared/ledger/dry-run.js';
import type { Config } from '../../shared/model/pool.js';
import type { Parts } from '../../shared/portlease.js';

/**
 * A copy of the ledger to plan on. Call it before reading the state, since it also makes the used ports current.
 *
 * While a replica leads, the stored ledger and records are what admission goes by. With none, or under another config, they
 * may lack a lost block or a new pod, which only lists of all Services and pods can tell.
 */
export async function ledgerToPlanOn(
  cluster: Parts<'api' | 'namespace' | 'ledger' | 'records' | 'state' | 'dryRunLedger'>,
  assumed?: Config,
): Promise<DryRunLedger> {
  const { api, namespace, records, state } = cluster;
  const [stored, isLed, { scan }] = await Promise.all([
    cluster.ledger.read(),
    hasLeader(api, namespace),
    records.get(),
  ]);
  if (isLed && scan && !assumed && stored.blocks.every(({ intact }) => intact)) return new DryRunLedger(stored, []);
  await records.previewScan(await state.poolAddresses(assumed));
  return cluster.dryRunLedger(assumed);
}
