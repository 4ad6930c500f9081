import { type Document, isMap, isNode, isScalar, isSeq, LineCounter, parseAllDocuments } from 'yaml';
import { InputError, messageOf } from '../errors.js';

export type FieldPath = (string | number)[];

export interface YamlDocument {
  value: unknown;
  lineOf(path: FieldPath): number;
}

/** Text as editors save it. Windows PowerShell's `>` writes UTF-16. */
export function decodeText(bytes: Buffer): string {
  const mark = bytes.subarray(0, 2).toString('hex');
  return new TextDecoder(mark === 'fffe' ? 'utf-16le' : mark === 'feff' ? 'utf-16be' : 'utf-8').decode(bytes);
}

/** The documents of a YAML or JSON text, less the empty ones. A key with no value counts as left out. */
export function parseDocuments(text: string, source: string): YamlDocument[] {
  const lineCounter = new LineCounter();
  // Files that were joined end to end keep each one's byte order mark.
  const clean = text.replace(/\r\n?/g, '\n').replace(/^\uFEFF/gm, '');
  const lineAt = (offset = 0): number => lineCounter.linePos(offset).line;
  return parseAllDocuments(clean, { lineCounter, merge: true, prettyErrors: false, logLevel: 'silent' }).flatMap(
    (document) => {
      const [error] = document.errors;
      if (error) {
        const line = lineAt(error.pos[0]);
        throw new InputError(
          `${source}, line ${line}: this is not valid YAML: ${pasteDamage(clean.split('\n')[line - 1]) ?? error.message}`,
        );
      }
      try {
        const value: unknown = document.toJS({ reviver: (_key, item) => item ?? undefined });
        return value === undefined ? [] : [{ value, lineOf: (path: FieldPath) => lineAt(offsetOf(document, path)) }];
      } catch (cause) {
        throw new InputError(
          `${source}, line ${lineAt(document.range[0])}: this is not valid YAML: ${messageOf(cause)}`,
        );
      }
    },
  );
}

/** What copying from a web page leaves in a line, which the parser's own words would not point to. */
function pasteDamage(line = ''): string | undefined {
  if (line.startsWith('```')) return 'remove the Markdown fence around it';
  return line.includes('\u00A0') ? 'it has a no-break space: type a plain one' : undefined;
}

/** Where the field is, or the nearest field around it. */
function offsetOf(document: Document, path: FieldPath): number | undefined {
  let node: unknown = document.contents;
  let offset = document.contents?.range?.[0];
  for (const step of path) {
    const pair = isMap(node) ? node.items.find(({ key }) => isScalar(key) && `${key.value}` === `${step}`) : undefined;
    node = isSeq(node) ? node.items[Number(step)] : pair?.value;
    const start = pair?.key ?? node;
    if (isNode(start)) offset = start.range?.[0];
  }
  return offset;
}

export function formatPath(path: FieldPath): string {
  return path.map((step, index) => (/^\d+$/.test(`${step}`) ? `[${step}]` : index > 0 ? `.${step}` : step)).join('');
}
