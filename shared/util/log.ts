import type { Logger } from 'pino';
import { pino } from 'pino';
import { escapeInvisible, messageOf } from './errors.js';
import { sourceStack } from './stack.js';

export type Log = Pick<Logger, 'debug' | 'info' | 'warn' | 'error'>;

/** One JSON object a line, on standard error, written at once since a cloud function may be frozen after its reply. */
export function createLog(level: string): Log {
  const asked = process.env.PORTLEASE_LOG_LEVEL?.toLowerCase() ?? '';
  return pino(
    {
      level: asked in pino.levels.values || asked === 'silent' ? asked : level,
      base: undefined,
      timestamp: pino.stdTimeFunctions.isoTime,
      formatters: { level: (label) => ({ level: label }) },
    },
    { write: (line: string) => void process.stderr.write(escapeInvisible(line)) },
  );
}

export function logError(log: Log, error: unknown, fields: object = {}): void {
  log.error({ ...fields, stack: sourceStack(error) }, messageOf(error));
}
