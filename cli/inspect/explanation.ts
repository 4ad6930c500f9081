import { addressesShownFor } from '../../shared/allocator/service-status.js';
import type { Api } from '../../shared/kube/api.js';
import type { Service } from '../../shared/kube/objects.js';
import { pathOf } from '../../shared/kube/paths.js';
import type { ServiceKey } from '../../shared/kube/service.js';
import { splitKey } from '../../shared/kube/service.js';
import type { Grant, Port } from '../../shared/model/ports.js';
import { outsideOf, portName } from '../../shared/model/ports.js';
import { printable } from '../../shared/util/errors.js';
import { endpoints, table } from '../io/output.js';
import type { Announced } from './announced.js';
import { announcedRows } from './announced.js';

export interface ExplainedPort extends Port {
  outsidePort: number;
  shown: boolean;
  why: string;
}

export interface RecordedEvent {
  time: string;
  reason: string;
  message: string;
}

/** What `explain` prints, in the form of its JSON. */
export interface ServiceExplanation {
  service: ServiceKey;
  state: 'served' | 'pending' | 'waiting for a restart of its pods' | 'not served by portlease';
  pool?: string;
  dataPlane?: string;
  addresses: string[];
  ports: ExplainedPort[];
  announced?: Announced;
  notes: string[];
  /** One is `current` if what it says is still so. */
  events: (RecordedEvent & { current: boolean })[];
}

export function explainedPort(service: Service, grant: Grant, why: string): ExplainedPort {
  const shown = addressesShownFor(service, outsideOf(grant)).length > 0;
  return { port: grant.port, protocol: grant.protocol, outsidePort: grant.outside, shown, why };
}

/** portlease's Events for the Service, the oldest first. */
export async function eventsOf(api: Api, { metadata }: Service): Promise<RecordedEvent[]> {
  const query = { fieldSelector: `involvedObject.uid=${metadata.uid},source=portlease` };
  // Timestamps count whole seconds.
  return (await api.list(pathOf('Event', metadata.namespace), { query }))
    .sort((a, b) => Number(a.metadata.resourceVersion) - Number(b.metadata.resourceVersion))
    .map(({ lastTimestamp = '', reason = '', message = '' }) => ({ time: lastTimestamp, reason, message }));
}

export function printExplanation(explanation: ServiceExplanation): void {
  const { service, state, pool, dataPlane, addresses, ports, announced, notes, events } = explanation;
  const printTable = (header: string[], rows: string[][]): void => {
    if (rows.length > 0) console.log(`\n${table([header, ...rows])}`);
  };
  console.log(
    printable(`${service} is ${state}${pool ? ` in pool ${pool}` : ''}${dataPlane ? ` (${dataPlane})` : ''}.`),
  );
  printTable(
    ['PORT', 'OUTSIDE', 'WHY'],
    ports.map((port) => [
      portName(port),
      port.shown ? endpoints(addresses, port.outsidePort) : `${port.outsidePort} (pending)`,
      port.why,
    ]),
  );
  printTable(['ANNOUNCED BY', 'VALUE'], announced ? announcedRows(announced) : []);
  if (notes.length > 0) console.log(`\n${notes.map((note) => `- ${printable(note)}`).join('\n')}`);
  const current = events.filter((event) => event.current);
  printTable(
    ['TIME', 'EVENT', 'MESSAGE'],
    current.map(({ time, reason, message }) => [time, reason, message]),
  );
  const { namespace, name } = splitKey(service);
  if (current.length < events.length)
    console.log(`\nEarlier Events are left out. To see them: kubectl -n ${namespace} describe service ${name}`);
}
