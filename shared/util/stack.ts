import { SourceMap, type SourceMapPayload } from 'node:module';

/** The build appends this to each bundle. Node's own support would have to be on before the bundle is loaded. */
declare const BUNDLE_SOURCE_MAP: string | undefined;

let map: SourceMap | undefined;

/** The error's stack, with each position in portlease's own code given as a source file and line. */
export function sourceStack(error: unknown): string | undefined {
  const stack = error instanceof Error ? error.stack : undefined;
  if (typeof BUNDLE_SOURCE_MAP === 'undefined') return stack;
  return stack?.replace(/[^\s(]+\.cjs:(\d+):(\d+)/g, (position, line: string, column: string) => {
    map ??= new SourceMap(JSON.parse(BUNDLE_SOURCE_MAP) as SourceMapPayload);
    const origin = map.findOrigin(Number(line), Number(column));
    return 'fileName' in origin && origin.fileName ? `${origin.fileName}:${origin.lineNumber}` : position;
  });
}
