import { expect, test } from 'vitest';
import { WorkQueue } from '../../shared/reconcile/queue.js';
import { Scheduler } from '../simulation/scheduler.js';
import { numbers } from '../support/services.js';

/** A queue in virtual time. `task` notes when it starts, and takes 10 ms. */
function setUp() {
  const scheduler = new Scheduler();
  const clock = { now: () => scheduler.now, random: () => 1, after: (ms, callback) => scheduler.after(ms, callback) };
  const started = [];
  const running = { now: 0, most: 0 };
  const task = (name) => async () => {
    started.push(name);
    running.most = Math.max(running.most, ++running.now);
    await scheduler.sleep(10);
    running.now--;
  };
  const queue = new WorkQueue(clock);
  const stop = new AbortController();
  const recurring = (run, errors = []) => ({ run, signal: stop.signal, onError: (error) => errors.push(error) });
  const backlog = (count, namespace = 'ns') =>
    numbers(0, count).map((index) => queue.run(`${namespace}/${index}`, task(index)));
  return { scheduler, queue, started, running, task, recurring, stop, backlog };
}

test('16 tasks run at once, the oldest first', async () => {
  const { scheduler, started, running, backlog } = setUp();
  await scheduler.run(Promise.all(backlog(50)));
  expect([started, running.most]).toEqual([numbers(0, 50), 16]);
});

test('only 4 run while a review is under way', async () => {
  const { scheduler, queue, running, backlog } = setUp();
  await scheduler.run(Promise.all([queue.review('ns', () => scheduler.sleep(1000)), ...backlog(50)]));
  expect(running.most).toBe(4);
});

test('work for one key never runs twice at once', async () => {
  const { scheduler, queue, started, running, task } = setUp();
  await scheduler.run(Promise.all([1, 2, 3].map((name) => queue.run('ns/a', task(name), { urgent: name === 2 }))));
  expect([started, running.most]).toEqual([[1, 2, 3], 1]);
});

test('an urgent task goes ahead of a backlog, and many of them do not starve it', async () => {
  const { scheduler, queue, started, task, backlog } = setUp();
  const old = backlog(100);
  const urgent = numbers(0, 100).map((index) => queue.run(`ns/new${index}`, task(`new${index}`), { urgent: true }));
  await scheduler.run(Promise.all([...old, ...urgent]));
  expect(started.indexOf('new0')).toBe(16);
  expect(started.indexOf(20)).toBeLessThan(40);
});

test('a task that waits for others takes no slot from them', async () => {
  const { scheduler, queue, running, backlog } = setUp();
  await scheduler.run(queue.run('sweep', () => Promise.all(backlog(50)), { coordinates: true }));
  expect(running.most).toBe(16);
});

test('changes that come while work waits share one run, and one that comes while it runs gets another', async () => {
  const { scheduler, queue, started, task, recurring } = setUp();
  const work = recurring(task('a'));
  for (const cause of ['one', 'two']) queue.schedule('ns/a', cause, work);
  scheduler.after(5, () => queue.schedule('ns/a', 'three', work));
  await scheduler.run(scheduler.sleep(1000));
  expect(started).toEqual(['a', 'a']);
});

test('work that fails is tried again ever later, and work that asks for a timer gets it until the term ends', async () => {
  const { scheduler, queue, recurring, stop } = setUp();
  const [began, times, errors] = [scheduler.now, [], []];
  const run = async () => {
    if (times.push(scheduler.now - began) <= 3) throw new Error('failed');
    return 5000;
  };
  queue.schedule('ns/a', 'a change', recurring(run, errors));
  scheduler.after(7000, () => stop.abort());
  await scheduler.run(scheduler.sleep(60_000));
  expect([times, errors.length]).toEqual([[0, 200, 600, 1400, 6400], 3]);
});

test('an event is refused when 1,000 tasks wait', () => {
  const { queue, backlog } = setUp();
  void backlog(1016);
  queue.checkRoom(0);
  expect(() => queue.checkRoom(1)).toThrow('the limit of 1000 waiting reconciles is reached');
});

test("namespaces take turns, and one with nothing running does not wait for another's slots", async () => {
  const { scheduler, queue, started, task, backlog } = setUp();
  const red = backlog(200, 'red');
  const blue = numbers(0, 5).map((index) => queue.run(`blue/${index}`, task(`blue${index}`)));
  await scheduler.run(Promise.all([...red, ...blue]));
  expect(started.indexOf('blue0')).toBeLessThan(17);
  expect(started.indexOf('blue4')).toBeLessThan(34);
});

test('a namespace runs only 4 tasks at once while another has work under way, and all together 8', async () => {
  for (const [namespaces, most] of [
    [['red'], 4],
    [['red', 'green', 'yellow'], 8],
  ]) {
    const { scheduler, queue, running, backlog } = setUp();
    void queue.run('blue/slow', () => scheduler.sleep(60_000), { urgent: true });
    await scheduler.run(Promise.all(namespaces.flatMap((namespace) => backlog(50, namespace))));
    expect(running.most).toBe(most);
  }
});

test("a namespace's large reviews run one at a time, also after one fails, and hold up no others", async () => {
  const { scheduler, queue } = setUp();
  const [began, starts] = [scheduler.now, {}];
  const review = (name, namespace, isLarge) => {
    const work = async () => {
      starts[name] = scheduler.now - began;
      await scheduler.sleep(50);
      if (name === 'first') throw new Error('failed');
    };
    return queue.review(namespace, work, isLarge);
  };
  await scheduler.run(
    Promise.allSettled([
      review('first', 'red', true),
      review('second', 'red', true),
      review('small', 'red', false),
      review('other', 'blue', true),
    ]),
  );
  // The second also leaves blue the moment in which its next step may come.
  expect(starts).toEqual({ first: 0, second: 90, small: 0, other: 0 });
});

/** When each of a namespace's reviews starts, if they all come while another namespace has one task. */
async function startsOfReviews({ reviews, reviewMs, quietMs }) {
  const { scheduler, queue } = setUp();
  const [began, starts] = [scheduler.now, []];
  const review = () =>
    queue.review('red', async () => {
      starts.push(scheduler.now - began);
      await scheduler.sleep(reviewMs);
    });
  const quiet = queue.run('blue/a', () => scheduler.sleep(quietMs));
  await scheduler.run(Promise.all([quiet, ...Array.from({ length: reviews }, review)]));
  return starts;
}

test.each([
  ['until that one has been idle for a moment', 100, 140],
  ['for 250 ms at most', 5000, 250],
])("a busy namespace's reviews give way to a quiet one's work %s", async (_, quietMs, start) => {
  const starts = await startsOfReviews({ reviews: 5, reviewMs: 1000, quietMs });
  expect(starts).toEqual([0, 0, 0, 0, start]);
});

test('a namespace stays busy while its reviews give way, even when the rest of its work has ended', async () => {
  const starts = await startsOfReviews({ reviews: 10, reviewMs: 20, quietMs: 100 });
  expect(starts.slice(4)).toEqual(Array(6).fill(140));
});
