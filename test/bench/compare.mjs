// node compare.mjs COMMIT: prints each row of this run beside the other commit's.
import { existsSync, readFileSync } from 'node:fs';
import { ROWS } from './rows.mjs';

const read = (side) => {
  const path = `${process.env.BENCH_FOLDER}/${side}`;
  return new Map(
    existsSync(path)
      ? readFileSync(path, 'utf8')
          .trim()
          .split('\n')
          .map((line) => JSON.parse(line))
      : [],
  );
};
const median = (values) => values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)];
const short = (value) => Number(value.toPrecision(3));

const [ours, theirs] = [read('ours'), read('theirs')];
const rows = ROWS.filter(([id]) => ours.has(id) && theirs.has(id)).map(([id, , unit]) => {
  const ratios = ours.get(id).map((value, round) => value / theirs.get(id)[round]);
  const isWorse = (unit.endsWith('/s') ? 1 / median(ratios) : median(ratios)) > 1.15;
  return [
    id,
    {
      now: `${short(median(ours.get(id)))}${unit}`,
      [`at ${process.argv[2]}`]: `${short(median(theirs.get(id)))}${unit}`,
      ratio: short(median(ratios)),
      range: `${short(Math.min(...ratios))} to ${short(Math.max(...ratios))}`,
      verdict: isWorse ? 'over 15% worse' : '',
    },
  ];
});
console.table(Object.fromEntries(rows));
