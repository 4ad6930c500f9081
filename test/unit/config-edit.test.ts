import { expect, test } from 'vitest';
import { withSettings } from '../../cli/installation/config-edit.js';
import { parseConfig } from '../../shared/config/parse.js';

const NAMES = [[['pools', 0, 'hostNames'], { domain: 'local', namespaces: ['*'] }]];

test.each([
  ['nothing', ''],
  ['only a comment', '# Mine.\n'],
  ['an empty map', '{}'],
  ['a key with no value', '# Mine.\npools:\n'],
  ['CRLF and a BOM', '\uFEFF# Mine.\r\npools:\r\n  - name: home\r\n'],
  ['empty documents', '---\n# Mine.\n---\npools:\n  - name: home\n---\n'],
  ['JSON', '{"pools": [{"name": "home", "range": "21000-21999"}]}'],
  ['an empty hostNames', 'pools:\n  - name: home\n    hostNames:\n'],
  [
    'a merge key',
    'pools:\n  - <<: &usual { range: 21000-21999 }\n    name: home\n  - { <<: *usual, name: b, addresses: [192.0.2.1] }\n',
  ],
])('a config with %s gets the setting, and keeps all else', (_, text) => {
  const [before, after] = [text, withSettings(text, NAMES)].map((each) => parseConfig(each));
  expect(after.pools[0].hostNames).toMatchObject(NAMES[0][1]);
  expect(after).toEqual({
    ...before,
    pools: before.pools.with(0, { ...before.pools[0], hostNames: after.pools[0].hostNames }),
  });
  expect(withSettings(text, NAMES).includes('# Mine.')).toBe(text.includes('# Mine.'));
});

test('a setting under an alias changes only its own pool', () => {
  const text =
    'pools:\n  - nodeSelector: &lan { zone: lan }\n  - { name: b, addresses: [192.0.2.1], nodeSelector: *lan }\n';
  const { pools } = parseConfig(withSettings(text, [[['pools', 1, 'nodeSelector', 'edge'], 'true']]));
  expect(pools.map(({ nodeSelector }) => nodeSelector)).toEqual([{ zone: 'lan' }, { zone: 'lan', edge: 'true' }]);
});

test('a setting that is there already leaves the text as it is', () => {
  const text = 'takeOver:   false\r\n';
  expect(withSettings(text, [[['takeOver'], false]])).toBe(text);
});
