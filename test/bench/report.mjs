// Turns docs/internals/benchmark.json into the table of docs/internals/performance.md.
import { readFileSync, writeFileSync } from 'node:fs';
import { ROWS } from './rows.mjs';

const results = JSON.parse(readFileSync('docs/internals/benchmark.json', 'utf8'));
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
const page = readFileSync('docs/internals/performance.md', 'utf8');
writeFileSync('docs/internals/performance.md', page.replace(/^\| Measure.*\n(\|.*\n)*/m, table.join('')));
