#!/usr/bin/env bash
# Checks the GitHub workflows, and the scripts that run on the tunnel's hosts.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/conda-forge.sh
command -v shellcheck >/dev/null || PATH=$(from_conda_forge shellcheck shellcheck):$PATH
command -v actionlint >/dev/null || PATH=$(from_conda_forge actionlint actionlint):$PATH
actionlint .github/workflows/*.yml
cd deploy/tunnel
shellcheck --external-sources --check-sourced keep.sh setup.sh
