import { connect, type Socket } from 'node:net';
import { MessageChannel } from 'node:worker_threads';
import type { Endpoint } from './route.js';

const LARGE_BYTES = 32 * 1024;
const landing = Buffer.allocUnsafeSlow(64 * 1024);
const { port1: nowhere } = new MessageChannel();
nowhere.close();

/** Connects to the backend, and carries the bytes both ways. Gives the backend's socket. */
export function join(client: Socket, { host, port }: Endpoint): Socket {
  // Only a socket that connects can be given a buffer to read into. All share one, so each read is copied out at once.
  const onread = { buffer: landing, callback: (length: number) => down(Buffer.from(landing.subarray(0, length))) };
  const backend = connect({ host, port, allowHalfOpen: true, onread });
  const down = carry(backend, client);
  client.on('data', carry(client, backend));
  return backend;
}

/** One direction, with back-pressure. A half-close is passed on as one, and any other ending as a reset. */
function carry(from: Socket, to: Socket): (chunk: Buffer) => true {
  to.on('drain', () => from.resume());
  from.on('end', () => {
    // With nothing left either way, closing says all that a half-close would.
    if (to.readableEnded && to.writableLength === 0 && from.writableFinished) to.destroy();
    else to.end();
  });
  from.on('error', () => {});
  from.on('close', () => {
    if (to.destroyed || (from.readableEnded && from.writableFinished)) return;
    // A reset can't be sent while connecting or after a half-close has begun.
    if (to.connecting || to.writableEnded) to.destroy();
    else to.resetAndDestroy();
  });
  let chunks = 0;
  return (chunk) => {
    // The kernel never holds back a first write, so a connection with only one is spared this call.
    if (++chunks === 2) to.setNoDelay();
    const room = to.write(chunk);
    // `pipe` would pause after every large chunk, even one that the kernel took at once.
    if (to.writableLength === 0) discard(chunk);
    else if (!room) from.pause();
    return true;
  };
}

/**
 * Sent to a closed port, a buffer is freed now and not at the next collection. So the next read gets the same memory,
 * still mapped and in the processor's cache.
 */
function discard(chunk: Buffer): void {
  const ownsItsMemory = chunk.length >= LARGE_BYTES && chunk.length === chunk.buffer.byteLength;
  if (ownsItsMemory) nowhere.postMessage(undefined, [chunk.buffer as ArrayBuffer]);
}
