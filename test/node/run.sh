#!/usr/bin/env bash
# npm run test:node [-- VITEST_ARGUMENTS]. With arguments it runs once, in PROXY_MODE.
set -euo pipefail
source "$(dirname "$0")/lab/prepare.sh"
need_packages rootlesskit slirp4netns uidmap

vitest=(node_modules/.bin/vitest run --project node --no-file-parallelism)
in_lab "${PROXY_MODE:-iptables}" "${vitest[@]}" "$@"
[ $# -gt 0 ] || in_lab nftables "${vitest[@]}" every-plane kube-proxy
