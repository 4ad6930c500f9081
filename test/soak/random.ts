import { xoroshiro128plus } from 'pure-rand/generator/xoroshiro128plus';

/** A stream of numbers from 0 up to 1 that the seed fixes. Streams of neighbouring seeds are unrelated. */
export function randomFrom(seed) {
  const generator = xoroshiro128plus(Math.imul(seed, 0x9e3779b1));
  const next = () => (generator.next() >>> 0) / 2 ** 32;
  for (let count = 0; count < 8; count++) next();
  return Object.assign(next, { pick: (items) => items[Math.floor(next() * items.length)] });
}
