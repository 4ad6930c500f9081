// wg-quick runs each hook as one line of bash, with the interface's name for `%i`. It drops all that follows a `#`.

/** Leaves room for PPPoE, DS-Lite and mobile lines, whatever the two ends' own links allow. */
export const MTU = 1380;

export const HEADER = '# Written by portlease tunnel, which rewrites it. It holds a private key.';
export const TABLE = 'inet portlease';

/** Hooks of one kind under a comment. */
export function hooks(
  kind: 'PreUp' | 'PostUp' | 'PreDown' | 'PostDown',
  comment: string,
  ...commands: string[]
): string[] {
  return ['', `# ${comment}`, ...commands.map((command) => `${kind} = ${command}`)];
}

/** One command for each rule, so that the file can be read. `type` makes it a base chain. */
export function chain(name: string, type?: string, rules: string[] = []): string[] {
  return [
    `nft 'add chain ${TABLE} ${name}${type ? ` { ${type}; }` : ''}'`,
    ...rules.map((rule) => `nft 'add rule ${TABLE} ${name} ${rule}'`),
  ];
}

/** A start that failed half way may have left the table. */
export const NEW_TABLE = `nft 'add table ${TABLE}; delete table ${TABLE}; add table ${TABLE}'`;
export const DELETE_TABLE = `nft 'add table ${TABLE}; delete table ${TABLE}'`;

export const CLAMP_MSS = 'oifname "%i" tcp flags syn tcp option maxseg size set rt mtu';
