// Turns docs/benchmark.json into the table of docs/performance.md and the chart beside it.
import { readFileSync, writeFileSync } from 'node:fs';

// id, measure, unit, reference, whether the target is a floor or a ceiling, target
const ROWS = [
  ['burst', 'Creates, 64 at once', '/s', 'a webhook that does nothing', 'at least', 0.85],
  ['burst-k3k', 'Creates, 64 at once', '/s', "k3k's method with retries", 'at least', 4],
  ['held', 'Creates, 16 at once, 5,000 leases held', '/s', 'a webhook that does nothing', 'at least', 0.7],
  ['alone', 'One create alone, p50', ' ms', 'a webhook that does nothing', 'at most', 1.8],
  ['burst-p99', 'A create in a burst, p99', ' ms', 'a webhook that does nothing', 'at most', 2],
  ['shown', 'From create to address shown', ' ms', 'a controller that only writes status', 'at most', 3],
  ['cold-start', 'Cold start to first answer', ' ms', 'an empty function', 'at most', 2],
  ['proxy-bulk', 'proxy: bulk', ' Gbit/s', 'HAProxy, one thread', 'at least', 0.9],
  ['proxy-requests', 'proxy: keep-alive requests', '/s', 'HAProxy, one thread', 'at least', 0.8],
  ['proxy-connections', 'proxy: new connections', '/s', 'HAProxy, one thread', 'at least', 0.6],
  ['kube-proxy', 'kube-proxy: requests', '/s', 'a plain VIP Service', 'at least', 0.95],
  ['memory-500', "A replica's peak memory, 500 Services", ' MB', '', 'at most', 120],
  ['memory-5000', "A replica's peak memory, 5,000 Services", ' MB', '', 'at most', 200],
  ['sweep', 'A sweep at 5,000 Services', ' ms', 'a sweep at 500', 'at most', 12],
];

const results = JSON.parse(readFileSync('docs/benchmark.json', 'utf8'));
const rows = ROWS.filter(([id]) => results[id]).map(([id, measure, unit, against, bound, target]) => {
  const { ours, reference, ratio, spread } = results[id];
  const score = bound === 'at least' ? (ratio ?? ours) / target : target / (ratio ?? ours);
  const amount = (value) => `${value.toLocaleString('en')}${unit}`;
  const cells = [
    measure,
    amount(ours),
    ratio ? `${against}: ${amount(reference)}` : '',
    ratio ? `${ratio} (${spread.join(' to ')})` : '',
    `${bound} ${ratio ? target : amount(target)}`,
    score >= 1 ? 'met' : '**missed**',
  ];
  return { label: id === 'burst-k3k' ? `${measure}, against k3k` : measure, score, cells };
});

const table = [
  ['Measure', 'portlease', 'Reference', 'Ratio (range)', 'Target', ''],
  Array(6).fill('---'),
  ...rows.map(({ cells }) => cells),
];
const page = readFileSync('docs/performance.md', 'utf8');
writeFileSync(
  'docs/performance.md',
  page.replace(/^\| Measure.*\n(\|.*\n)*/m, table.map((cells) => `| ${cells.join(' | ')} |\n`).join('')),
);

const [LEFT, SCALE, STEP, TOP] = [290, 220, 24, 56];
const height = TOP + rows.length * STEP + 12;
const bars = rows.map(({ label, score }, index) => {
  const [y, width] = [TOP + index * STEP, Math.round(Math.min(score, 1.6) * SCALE)];
  return `<text x="${LEFT - 8}" y="${y + 13}" text-anchor="end">${label}</text>
<rect x="${LEFT}" y="${y}" width="${width}" height="17" fill="${score >= 1 ? '#2b6cb0' : '#c05621'}"/>
<text x="${LEFT + 6}" y="${y + 13}" fill="#fff">${Math.floor(score * 100)}%</text>`;
});
writeFileSync(
  'docs/performance.svg',
  `<svg xmlns="http://www.w3.org/2000/svg" width="660" height="${height}" font-family="sans-serif" font-size="12" role="img">
<title>Each result as a share of its target</title>
<rect width="100%" height="100%" fill="#fff"/>
<text x="12" y="22" font-size="14" font-weight="bold">Each result as a share of its target (longer is better)</text>
${bars.join('\n')}
<path d="M${LEFT + SCALE} ${TOP - 8}V${height - 12}" stroke="#000" stroke-dasharray="4 3"/>
<text x="${LEFT + SCALE}" y="${TOP - 12}" text-anchor="middle">target</text>
</svg>
`,
);
