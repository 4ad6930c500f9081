import PQueue from 'p-queue';

/** Like `Promise.all` over `map`, with a bound on how many calls, and so sockets, are under way. */
export function mapLimited<Item, Result>(items: Item[], call: (item: Item) => Promise<Result>): Promise<Result[]> {
  return new PQueue({ concurrency: 8 }).addAll(items.map((item) => () => call(item)));
}
