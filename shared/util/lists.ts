/** Appends to the list that a map has under this key. */
export function addTo<Key, Item>(lists: Map<Key, Item[]>, key: Key, item: Item): void {
  const list = lists.get(key);
  if (list) list.push(item);
  else lists.set(key, [item]);
}

export function removeFrom<Key, Item>(lists: Map<Key, Item[]>, key: Key, item: Item): void {
  const rest = lists.get(key)?.filter((each) => each !== item) ?? [];
  if (rest.length > 0) lists.set(key, rest);
  else lists.delete(key);
}
