import { mentionsIn } from '../shared/events/read.js';
import { type Subjects, subjectsOf } from '../shared/events/subjects.js';
import { namespaceFromEnv } from '../shared/kube/paths.js';
import { messageOf } from '../shared/leasing/input-error.js';
import type { Call, Host, Reply } from './http.js';

/** Answers 503 if the work fails, which every event source takes as "try again". */
export async function retriable(host: Host, work: () => Promise<object>): Promise<Reply> {
  try {
    return { status: 200, body: await work() };
  } catch (error) {
    host.log.error(messageOf(error));
    return { status: 503, body: { error: messageOf(error) } };
  }
}

export function onEvent(call: Call, host: Host, handle: (subjects: Subjects) => Promise<void>): Promise<Reply> {
  return retriable(host, async () => {
    const namespace = namespaceFromEnv();
    let subjects: Subjects;
    try {
      subjects = subjectsOf(mentionsIn(call.headers, call.body, process.env.PORTLEASE_CLUSTER), namespace);
    } catch (error) {
      // A success, since Pub/Sub would send it again after anything else.
      host.log.warn({ error: messageOf(error) }, 'ignored a malformed event');
      return { ignored: messageOf(error) };
    }
    await handle(subjects);
    return subjects;
  });
}
