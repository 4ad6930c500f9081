#!/usr/bin/env bash
# npm run test:long: all that takes too long for .ci/run. Run it before a release.
set -euo pipefail
cd "$(dirname "$0")/../.."

node_modules/.bin/vitest run --project long
bash test/node/run.sh --long

# Once more on the newest Node that the package supports.
source scripts/conda-forge.sh
PATH=$(from_conda_forge node-24 nodejs=24):$PATH
node --version
npm test
