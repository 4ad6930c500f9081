import { summarizeClass } from '../shared/cluster/ingress-controller.js';
import type { IngressSource } from '../shared/cluster/ingresses.js';
import { hostsIn, isOwnIngress } from '../shared/cluster/ingresses.js';
import type { KubeIngress, KubeObject } from '../shared/kube/objects.js';
import type { Path } from '../shared/kube/paths.js';
import { pathOf } from '../shared/kube/paths.js';
import type { Followed } from '../shared/kube/watch.js';
import { Summaries } from './summaries.js';

interface Reactions {
  /** Something changed that may give or take a name. */
  onChange(cause: string): void;
  onOwn(ingress: KubeIngress): void;
}

/** The watches that keep `ingresses` current. They run until `signal` aborts. */
export async function watchIngresses(
  watch: <T>(watcher: Followed<T>, signal: AbortSignal) => Promise<void>,
  ingresses: IngressSource,
  { onChange, onOwn }: Reactions,
  signal: AbortSignal,
): Promise<void> {
  const up = new Set<string>();
  const follow = <T extends KubeObject>(path: Path<T>, summarize: (object: T) => object | undefined): Promise<void> => {
    const summaries = new Summaries();
    const onStart = (): void => {
      summaries.clear();
      ingresses.forget();
      ingresses.isWatched = up.add(path).size === 2;
    };
    const onStop = (): void => {
      if (up.delete(path)) ingresses.isWatched = false;
    };
    const onEvent = (object: T, deleted: boolean): void => {
      if (!summaries.changed(object, summarize(object), deleted)) return;
      ingresses.forget();
      onChange('an Ingress or its class changed');
    };
    return watch({ path, onStart, onStop, onEvent, mayBeForbidden: true }, signal);
  };
  await Promise.all([
    follow(pathOf('IngressClass'), summarizeClass),
    follow(pathOf('Ingress'), (ingress) => {
      if (!isOwnIngress(ingress)) return hostsIn(ingress);
      onOwn(ingress);
      return undefined;
    }),
  ]);
}
