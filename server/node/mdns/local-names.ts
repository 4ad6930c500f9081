import { networkInterfaces } from 'node:os';
import type { UsedPortsRecord } from '../../../shared/model/port-user.js';
import type { MdnsRequest } from '../../../shared/records/mdns-request.js';
import { familyOf } from '../../../shared/util/ip.js';
import type { Log } from '../../../shared/util/log.js';
import { logError } from '../../../shared/util/log.js';
import type { Advertisement } from './responder.js';

type Report = NonNullable<UsedPortsRecord['localNames']>[number];

/** How soon a name that another device has is probed for again. */
const RETRY_MS = 15_000;

/** Makes this node's answers to multicast DNS match the requests. */
export class LocalNames {
  private readonly running = new Map<string, { advertisement: Advertisement; since: number }>();

  constructor(private readonly log: Log) {}

  /** Returns what to record. A name that is being probed for keeps its `recorded` state. */
  async step(requests: MdnsRequest[], recorded: Report[]): Promise<Report[]> {
    const wanted = new Map(
      requests
        .filter(({ addresses }) => isFirstOnInterface(addresses[0]))
        .map((request) => [JSON.stringify(request), request]),
    );
    for (const [id, { advertisement, since }] of this.running) {
      if (wanted.has(id) && (advertisement.state !== 'taken' || Date.now() - since < RETRY_MS)) continue;
      this.running.delete(id);
      await advertisement.end();
    }
    const reports: Report[] = [];
    for (const [id, request] of wanted) {
      const { name } = request;
      const { state } = this.running.get(id)?.advertisement ?? (await this.start(id, request));
      const before = recorded.find((each) => each.name === name);
      const report = state === 'probing' ? before : { name, taken: state === 'taken' || undefined };
      if (report && (!before || before.taken !== report.taken))
        this.log.info({ name }, report.taken ? 'another device answers for the name' : 'answering for the name');
      if (report) reports.push(report);
    }
    return reports;
  }

  async stop(): Promise<void> {
    await Promise.all([...this.running.values()].map(({ advertisement }) => advertisement.end()));
  }

  private async start(id: string, request: MdnsRequest): Promise<Advertisement> {
    // The library takes over 10 MB, so it is loaded only once there is a name.
    const { advertise } = await import('./responder.js');
    const advertisement = advertise(request, (error) => logError(this.log, error, { name: request.name }));
    this.running.set(id, { advertisement, since: Date.now() });
    return advertisement;
  }
}

/** The library answers only with an interface's first address of each family. */
function isFirstOnInterface(address = ''): boolean {
  return Object.values(networkInterfaces()).some(
    (entries) => entries?.find(({ family, scopeid }) => family === familyOf(address) && !scopeid)?.address === address,
  );
}
