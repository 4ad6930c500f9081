#!/usr/bin/env bash
# Checks the scripts that run on the tunnel's hosts.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/conda-forge.sh
command -v shellcheck >/dev/null || PATH=$(from_conda_forge shellcheck shellcheck):$PATH
cd deploy/tunnel
shellcheck --external-sources --check-sourced keep.sh setup.sh
