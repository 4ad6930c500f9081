// Turns docs/benchmark.json into the table of docs/performance.md.
import { readFileSync, writeFileSync } from 'node:fs';

// id, measure, unit, reference
const ROWS = [
  ['first-byte-svclb', 'From `kubectl apply` to the first byte', ' ms', "ServiceLB's method"],
  ['first-byte-node-port', 'The same', ' ms', 'a NodePort Service'],
  ['first-byte-svclb-no-pause', "The same without kube-proxy's pause", ' ms', "ServiceLB's method"],
  ['first-byte-node-port-no-pause', "The same without kube-proxy's pause", ' ms', 'a NodePort Service'],
  ['first-byte-range', 'First byte for 2,000 ports as a range', ' ms', 'as entries of `spec.ports`'],
  ['memory-20', "The node's added memory for 20 Services", ' MB', "ServiceLB's method"],
  ['tunnel-bulk', 'Tunnel: throughput', ' Mbit/s', 'a hand-written DNAT'],
  ['tunnel-round-trip', 'Tunnel: round-trip time', ' ms', 'a hand-written DNAT'],
  ['probe', '`probe` of 200 Services that drop packets', ' s'],
  ['burst', 'Creates, 64 at once', '/s', 'a webhook that does nothing'],
  ['burst-k3k', 'Creates, 64 at once', '/s', "k3k's method with retries"],
  ['steady', 'Creates, 16 at once', '/s', 'a webhook that does nothing'],
  ['held', 'Creates, 16 at once, 5,000 leases held', '/s', 'a webhook that does nothing'],
  ['alone', 'One create alone, p50', ' ms', 'a webhook that does nothing'],
  ['burst-p99', 'A create in a burst, p99', ' ms', 'a webhook that does nothing'],
  ['shown', 'From create to address shown', ' ms', 'a controller that only writes status'],
  ['backlog', 'The same behind a backlog of 1,000', ' ms', 'on a quiet cluster'],
  ['flood-edits', "The same during another namespace's flood of edits", ' ms', 'on a quiet cluster'],
  ['flood-edits-api', 'The API server alone in that flood: one write', ' ms', 'on a quiet cluster'],
  ['flood-dry-runs', "The same during another namespace's flood of dry runs", ' ms', 'on a quiet cluster'],
  ['flood-dry-runs-api', 'The API server alone in that flood: one write', ' ms', 'on a quiet cluster'],
  ['flood-health', 'The slowest /healthz in those floods', ' ms'],
  ['waiting', 'CPU time for 2,000 waiting Services', ' s', 'for 200'],
  ['named-cpu', 'CPU time for a Service with a name, among 2,000', ' ms', 'among 200'],
  ['named-calls', 'Its API calls', '', 'among 200'],
  ['ranged-cpu', 'CPU time for a Service with a range of 10, among 2,000', ' ms', 'among 200'],
  ['ranged-calls', 'Its API calls', '', 'among 200'],
  ['cold-start', 'Cold start to first answer', ' ms', 'an empty function'],
  ['proxy-bulk', 'proxy: bulk', ' Gbit/s', 'HAProxy, one thread'],
  ['proxy-requests', 'proxy: keep-alive requests', '/s', 'HAProxy, one thread'],
  ['proxy-connections', 'proxy: new connections', '/s', 'HAProxy, one thread'],
  ['kube-proxy', 'kube-proxy: requests', '/s', 'a plain VIP Service'],
  ['memory-200', "A replica's peak memory, 200 Services", ' MB'],
  ['memory-5000', "A replica's peak memory, 5,000 Services", ' MB'],
  ['memory-idle', 'A default install on one node, idle', ' MB'],
  ['stall', 'Longest stall of the event loop, at the limits', ' ms'],
  ['refusal-cpu', 'CPU time of a refusal by a full pool', ' ms'],
  ['sweep', 'A sweep at 5,000 Services', ' ms', 'a sweep at 200'],
];

const results = JSON.parse(readFileSync('docs/benchmark.json', 'utf8'));
const rows = ROWS.filter(([id]) => results[id]).map(([id, measure, unit, against]) => {
  const { ours, reference, ratio, spread } = results[id];
  const amount = (value) => `${value.toLocaleString('en')}${unit}`;
  return [
    measure,
    amount(ours),
    ratio ? `${against}: ${amount(reference)}` : '',
    ratio ? `${ratio}${spread[0] === spread[1] ? '' : ` (${spread.join(' to ')})`}` : '',
  ];
});

const head = ['Measure', 'portlease', 'Reference', 'Ratio (range)'];
const widths = head.map((_, column) => Math.max(...[head, ...rows].map((cells) => cells[column].length)));
const table = [head, widths.map((width) => '-'.repeat(width)), ...rows].map(
  (cells) => `| ${cells.map((cell, column) => cell.padEnd(widths[column])).join(' | ')} |\n`,
);
const page = readFileSync('docs/performance.md', 'utf8');
writeFileSync('docs/performance.md', page.replace(/^\| Measure.*\n(\|.*\n)*/m, table.join('')));
