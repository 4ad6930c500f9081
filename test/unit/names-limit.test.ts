import { expect, test } from 'vitest';
import { MAX_NAMES_PER_NAMESPACE, Names } from '../../shared/model/names.js';
import { numbers } from '../support/services.js';

const others = numbers(1, MAX_NAMES_PER_NAMESPACE - 1).map((index) => ({
  name: `s${index}.local`,
  holder: `ns/s${index}`,
}));
const names = new Names([...others, { name: 'shop.local', holder: 'ns/shop', heldUntil: 1000 }]);

test.each([
  ['the name that is held for it', 'ns/shop', 'shop.local', 0, 1],
  ['another name during that hold', 'ns/shop', 'store.local', 0, 0],
  ['another name after that hold', 'ns/shop', 'store.local', 1000, 1],
  ['a new name, when it is another Service', 'ns/blog', 'blog.local', 0, 0],
])('in a namespace at its limit, the room of a Service that wants %s', (_, asker, name, now, room) => {
  expect(names.roomFor(asker, [name], now)).toBe(room);
});
