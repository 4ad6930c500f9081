import { Api } from '../../shared/kube/api.js';
import { ApiError } from '../../shared/kube/api-error.js';

/** One process: its clock, and its connection to the API server. It can be paused and killed between any two callbacks. */
export class Host {
  readonly defaultNamespace = 'default';
  readonly clockOffsetMs;
  readonly clock;
  readonly api;
  private isAlive = true;
  private pausedUntil = 0;
  private readonly watches = new Set();

  /** `faults` are chances, which the simulation may change at any time. */
  constructor(
    private world,
    private faults = {},
  ) {
    const { scheduler, random } = world;
    const skewMs = random() < (faults.skew ?? 0) ? Math.round((random() - 0.5) * 600_000) : 0;
    // A Date header counts whole seconds, so a wrong clock is corrected only to within one.
    this.clockOffsetMs = skewMs && Math.round((random() - 0.5) * 1000) - skewMs;
    this.clock = { now: () => scheduler.now + skewMs, random, after: (ms, callback) => this.after(ms, callback) };
    this.api = new Api(this, this.clock);
  }

  after(ms, callback) {
    const { scheduler } = this.world;
    const onDue = () => {
      if (scheduler.now < this.pausedUntil) cancel = scheduler.after(this.pausedUntil - scheduler.now, onDue);
      else if (this.isAlive) callback();
    };
    let cancel = scheduler.after(ms, onDue);
    return () => cancel();
  }

  pause(ms) {
    this.pausedUntil = Math.max(this.pausedUntil, this.world.scheduler.now + ms);
  }

  /** Calls that it has sent still arrive. */
  kill() {
    this.isAlive = false;
    for (const end of this.watches) end();
  }

  happens(fault) {
    return this.world.random() < (this.faults[fault] ?? 0);
  }

  /** The time for one way. */
  latency() {
    const { random } = this.world;
    if (this.happens('stall')) return random() ** 2 * 6000;
    return this.happens('slow') ? random() * 150 : 1 + random() * 3;
  }

  request(method, path, options) {
    const { scheduler, model, random } = this.world;
    const isWrite = method !== 'GET';
    return new Promise((resolve, reject) => {
      const [there, back] = [this.latency(), this.latency()];
      const timeoutMs = options.timeoutMs ?? 15_000;
      const silence = () => reject(new ApiError(0, 'no answer'));
      if (there + back > timeoutMs) this.after(timeoutMs, silence);
      const reply = (settle) => (outcome) =>
        this.after(back, isWrite && this.happens('lostReply') ? silence : () => settle(outcome));
      scheduler.after(there, () => {
        if (this.happens('error'))
          reply(reject)(new ApiError(random.pick(isWrite ? [409, 429, 500] : [429, 500]), 'spoiled'));
        else model.request(method, path, options).then(reply(resolve), reply(reject));
      });
    });
  }

  async *stream(path, { query, signal }) {
    const { scheduler, model } = this.world;
    const arrived = [];
    let wake;
    let lastArrival = 0;
    // In order, so one late event holds up the rest.
    const send = (event) => {
      lastArrival = Math.max(lastArrival, scheduler.now + Math.ceil(this.latency()));
      this.after(lastArrival - scheduler.now, () => {
        arrived.push(event);
        wake?.();
      });
    };
    const end = model.watch(path, query, (event) => {
      if (this.happens('brokenWatch')) send({ type: 'ERROR', object: { code: 500 } });
      else if (!this.happens('lostEvent') || event.type === 'ERROR') send(event);
    });
    const close = () => {
      if (end() && !signal.aborted)
        send({ type: 'BOOKMARK', object: { metadata: { resourceVersion: `${model.version}` } } });
      send(undefined);
    };
    const cancel = scheduler.after(query.timeoutSeconds * 1000, close);
    this.watches.add(end);
    signal.addEventListener('abort', close);
    try {
      for (;;) {
        if (arrived.length === 0)
          await new Promise((resolve) => {
            wake = resolve;
          });
        const event = arrived.shift();
        if (!event) return;
        yield event;
      }
    } finally {
      cancel();
      end();
      this.watches.delete(end);
      signal.removeEventListener('abort', close);
    }
  }
}
