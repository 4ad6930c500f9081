#!/usr/bin/env bash
# npm run test:node [-- VITEST_ARGUMENTS]. With arguments it runs once, in PROXY_MODE.
set -euo pipefail
source "$(dirname "$0")/lab/prepare.sh"
need_packages rootlesskit slirp4netns uidmap openssh-client libwrap0
unpack_package openssh-server
export SSHD=$unpacked/usr/sbin/sshd

# The upgrade tests start from the release that users have, built from this repository's history.
release=372b145
export RELEASE_ROOT=${XDG_CACHE_HOME:-$HOME/.cache}/portlease/release-$release
if [ ! -e "$RELEASE_ROOT/.complete" ]; then
  git cat-file -e $release || { echo "This needs commit $release: run git fetch --unshallow." >&2; exit 1; }
  rm -rf "$RELEASE_ROOT"
  mkdir -p "$RELEASE_ROOT"
  git archive $release | tar -x -C "$RELEASE_ROOT"
  (cd "$RELEASE_ROOT" && npm ci --include=dev --no-audit --no-fund && touch .complete)
fi

vitest=(node_modules/.bin/vitest run --project node --no-file-parallelism)
in_lab "${PROXY_MODE:-iptables}" "${vitest[@]}" "$@"
[ $# -gt 0 ] || in_lab nftables "${vitest[@]}" every-plane kube-proxy used-ports
