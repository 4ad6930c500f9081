import { delimiter, join } from 'node:path';
import { findBinaries, findProgram, fromCondaForge } from '../../cli/dev/binaries.js';

/** Installs once, before the workers start, what they would otherwise race for. */
export default async function setup() {
  await findBinaries(console.error);
  let helm = findProgram('helm', (process.env.PATH ?? '').split(delimiter));
  if (!helm) {
    const folder = await fromCondaForge('helm', ['kubernetes-helm'], console.error);
    helm = folder && join(folder, 'helm');
  }
  if (helm) process.env.TEST_HELM = helm;
  else if (process.env.CI) throw new Error('CI must run the Helm tests: install helm or micromamba');
  else console.error('There is no helm, micromamba or conda, so the Helm tests are skipped.');
}
