#!/usr/bin/env bash
# npm run test:node [-- --long | VITEST_ARGUMENTS]. With arguments it runs once, in PROXY_MODE, and on two nodes if NODES=2.
# DEBIAN=12 gives the tunnel's hosts that release. The page's test needs LAB_LAN=192.168.77.
set -euo pipefail
source "$(dirname "$0")/lab/prepare.sh"
need_debian_root
# The tunnel's upgrade tests start on Debian 12. A run with no arguments leaves them out.
[ $# = 0 ] || need_debian_root 12
need_packages rootlesskit slirp4netns uidmap openssh-client
# The libraries of the servers that are only unpacked.
need_packages libwrap0 libglib2.0-0 libnl-genl-3-200 libsnmp40
need_packages libavahi-core7 libdaemon0 libdbus-1-3
# Their names change between releases of Debian.
need_packages $(apt-cache depends coturn | awk '$1 == "Depends:" && $2 ~ /^lib/ { print $2 }')
for name in openssh-server keepalived avahi-daemon coturn docker-registry; do unpack_package $name; done
export SSHD=$unpacked/usr/sbin/sshd KEEPALIVED=$unpacked/usr/sbin/keepalived AVAHI=$unpacked/usr/sbin/avahi-daemon COTURN=$unpacked/usr/bin

REGISTRY=$unpacked/usr/bin/docker-registry CRANE=$(from_conda_forge crane crane)/crane
export REGISTRY CRANE

TRAEFIK=$(from_conda_forge traefik traefik=3)/traefik
export TRAEFIK

# Debian's Prometheus is built without Kubernetes discovery.
PROMETHEUS=$(from_conda_forge prometheus prometheus)/prometheus
export PROMETHEUS

# The upgrade tests start from the release that users have, built from this repository's history.
source scripts/other-commit.sh
RELEASE_ROOT=$(build_of 63a4fd0)
export RELEASE_ROOT

# suite PROXY_MODE NODES [VITEST_ARGUMENTS]
suite() {
  local projects=(- node two-nodes)
  NODES=$2 in_lab "$1" node_modules/.bin/vitest run --project "${projects[$2]}" --no-file-parallelism "${@:3}"
}

# The files that .ci/run leaves out. A new file is run there until it is listed here. None that guarantees.md cites may be.
long=agent,distribution,gateway,getting-started,host-names,migration,monitoring,probe,recipes,rootlesskit,servicelb
long_on_two=tunnel-faults,tunnel-upgrade
files() { tr , '\n' <<<"$2" | sed "s|.*|$1/&.test|"; }

if [ "$*" = --long ]; then
  suite iptables 1 $(files node $long)
  suite nftables 1 node/{every-plane,recipes,router,used-ports}.test
  suite iptables 2 $(files two-nodes $long_on_two)
  DEBIAN=12 suite iptables 2 two-nodes/tunnel.test
elif [ $# -gt 0 ]; then
  suite "${PROXY_MODE:-iptables}" "${NODES:-1}" "$@"
else
  suite iptables 1 --exclude "**/{$long,https,page}.test.ts"
  # An API server that has seen an uninstall refuses a route's login until it restarts.
  suite iptables 1 node/https.test
  LAB_LAN=192.168.77 suite iptables 1 node/page.test
  suite nftables 1 node/kube-proxy.test
  suite iptables 2 --exclude "**/{$long_on_two}.test.ts"
fi
