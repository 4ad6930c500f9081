import { routeKindOf } from '../../shared/routes/kinds.js';
import { routeIn } from '../../shared/routes/route.js';
import { RouteIndex } from '../../shared/routes/route-index.js';

export function indexOf(objects) {
  const index = new RouteIndex();
  for (const object of objects) index.set(routeIn(routeKindOf(object), object));
  return index;
}
