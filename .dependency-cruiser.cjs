// The layers, from the top. A folder imports only from itself and from the lines below its own.
const LAYERS = [
  ['cli/*'],
  ['cli/dev'],
  ['cli/install'],
  ['cli/probe', 'cli/share', 'cli/tunnel'],
  ['cli/inspect'],
  ['cli/installation'],
  ['cli/io'],
  ['server/agent', 'server/node', 'server/page'],
  ['server/views'],
  ['server/*'],
  ['functions'],
  ['features/*'],
  [
    'features/data-planes/kube-proxy',
    'features/data-planes/proxy',
    'features/data-planes/rootlesskit',
    'features/data-planes/status-only',
    'features/data-planes/svclb',
    'features/host-names',
    'features/k3k',
    'features/other-lbs',
    'features/page',
    'features/publish',
    'features/sharing',
    'features/used-ports',
  ],
  ['shared/*'],
  ['shared/admission'],
  ['shared/sweep'],
  ['shared/reconcile'],
  ['shared/outputs'],
  ['shared/events'],
  ['shared/state', 'shared/dataplanes', 'shared/triggers'],
  ['shared/config'],
  ['shared/ledger', 'shared/records'],
  ['shared/allocator'],
  ['shared/addresses', 'shared/cluster'],
  ['shared/annotations'],
  ['shared/messages'],
  ['shared/model'],
  ['shared/kube'],
  ['shared/schemas'],
  ['shared/util'],
];

/** The files that start a program. Only they choose the features. */
const ENTRY_POINTS = ['functions/index.ts', 'server/connect.ts'];

/** `a/*` is only the files directly in `a`, so that a new folder there is in no layer. */
const pattern = (folder) => (folder.endsWith('/*') ? `^${folder.slice(0, -1)}[^/]+$` : `^${folder}/`);
const SOURCE = '^(cli|server|functions|features|shared)/';
const unlisted = { path: SOURCE, pathNot: LAYERS.flat().map(pattern) };

module.exports = {
  forbidden: [
    { name: 'folder-in-no-layer', severity: 'error', from: unlisted, to: {} },
    { name: 'folder-in-no-layer', severity: 'error', from: {}, to: unlisted },
    { name: 'cycle', severity: 'error', from: {}, to: { circular: true } },
    { name: 'unresolved', severity: 'error', from: {}, to: { couldNotResolve: true, path: '^\\..*\\.js$' } },
    {
      name: 'features-chosen-outside-an-entry-point',
      severity: 'error',
      from: { pathNot: ENTRY_POINTS },
      to: { path: '^features/index' },
    },
    ...LAYERS.flatMap((folders, index) =>
      folders.map((folder) => ({
        name: 'import-from-a-higher-layer',
        severity: 'error',
        from: { path: pattern(folder) },
        to: { path: SOURCE, pathNot: [folder, ...LAYERS.slice(index + 1).flat()].map(pattern) },
      })),
    ),
  ],
  options: { parser: 'swc', includeOnly: `${SOURCE}|^\\.` },
};
