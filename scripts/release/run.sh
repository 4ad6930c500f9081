#!/usr/bin/env bash
# npm run release -- --registry HOST/PATH [--base IMAGE]. It takes crane and helm from the PATH, or else from conda-forge.
set -euo pipefail
cd "$(dirname "$0")/../.."
source scripts/conda-forge.sh
command -v crane >/dev/null || PATH=$PATH:$(from_conda_forge crane crane)
command -v helm >/dev/null || PATH=$PATH:$(from_conda_forge helm-4 kubernetes-helm=4)
exec node scripts/release/release.mjs "$@"
