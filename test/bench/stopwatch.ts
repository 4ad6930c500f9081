import { onTestFinished } from 'vitest';
import { pathOf } from '../../shared/kube/paths.js';
import { watch } from '../../shared/kube/watch.js';
import { ingress } from '../support/services.js';
import { timed } from './method.js';

/** Returns a function that creates a Service with the label `measured`, and times it until a watch sees its address. */
export async function stopwatch(k) {
  const waiting = new Map();
  const stop = new AbortController();
  onTestFinished(() => stop.abort());
  const onEvent = (object) => ingress(object).length > 0 && waiting.get(object.metadata.name)?.();
  const query = { labelSelector: 'measured' };
  await new Promise(
    (onStart) =>
      void watch(k.api, { path: pathOf('Service'), query, onEvent, onStart, onError: () => {} }, stop.signal),
  );
  return (object) => {
    const shown = new Promise((resolve) => waiting.set(object.metadata.name, resolve));
    return timed(() => Promise.all([k.create(object), shown]));
  };
}
