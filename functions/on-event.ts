import { namespaceFromEnv } from '../shared/kube/paths.js';
import { objectsInEvent } from '../shared/triggers/read.js';
import type { Targets } from '../shared/triggers/targets.js';
import { targetsOf } from '../shared/triggers/targets.js';
import { messageOf } from '../shared/util/errors.js';
import { logError } from '../shared/util/log.js';
import type { FunctionHost, HttpRequest, HttpResponse } from './http.js';

/** Answers 503 if the work fails, which every event source takes as "try again". */
export async function retriable(
  { headers }: HttpRequest,
  host: FunctionHost,
  work: () => Promise<object>,
): Promise<HttpResponse> {
  try {
    const body = await work();
    // A Knative Broker counts a reply that is neither empty nor a CloudEvent as a failure, and sends the event again.
    const isCloudEvent =
      headers['ce-type'] || headers['content-type']?.toLowerCase().startsWith('application/cloudevents');
    return { status: 200, body: isCloudEvent ? undefined : body };
  } catch (error) {
    logError(host.log, error);
    return { status: 503, body: { error: messageOf(error) } };
  }
}

export function onEvent(
  call: HttpRequest,
  host: FunctionHost,
  handle: (targets: Targets) => Promise<void>,
): Promise<HttpResponse> {
  return retriable(call, host, async () => {
    const namespace = namespaceFromEnv();
    let targets: Targets;
    try {
      targets = targetsOf(objectsInEvent(call.headers, call.body, process.env.PORTLEASE_CLUSTER), namespace);
    } catch (error) {
      // Answered with 200, since Pub/Sub would redeliver it after any other status.
      host.log.warn({ error: messageOf(error) }, 'ignored a malformed event');
      return { ignored: messageOf(error) };
    }
    await handle(targets);
    return targets;
  });
}
