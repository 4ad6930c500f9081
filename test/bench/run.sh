#!/usr/bin/env bash
# npm run bench [-- [--against COMMIT] [PART...]]. It rewrites the table of docs/internals/performance.md.
set -euo pipefail
parts=(admission latency metallb commands fairness blocking proxy scale per-service kernel idle first-byte node-load tunnel)
source "$(dirname "$0")/../node/lab/prepare.sh"
source scripts/other-commit.sh
need_packages haproxy wrk iperf3

against=
if [ "${1:-}" = --against ]; then
  against=${2:?--against needs a commit}
  other=$(build_of "$against")
  BENCH_FOLDER=$(mktemp -d)
  export BENCH_FOLDER
  shift 2
fi

# The agent's pod runs Node 24, whose streams differ from Node 20's.
newest=$(from_conda_forge node-24 nodejs=24)

export BENCHMARK=1
# Node would read all of those certificates at each start.
unset NODE_EXTRA_CA_CERTS
vitest=(node_modules/.bin/vitest run --project bench --no-file-parallelism)

on_control_plane() {
  if [ -n "$against" ]; then node test/bench/turns.mjs "$other" "${vitest[@]}" "$@"; else "${vitest[@]}" "$@"; fi
}

# A second node would take from the first, so here the other commit runs afterwards.
on_node() {
  BENCH_SAMPLES=${against:+$BENCH_FOLDER/ours} in_lab iptables "${vitest[@]}" "$@"
  [ -z "$against" ] || BENCH_SAMPLES=$BENCH_FOLDER/theirs BENCH_BUILD=$other in_lab iptables "${vitest[@]}" "$@"
}

[ $# -gt 0 ] || set -- "${parts[@]}"
for part in "$@"; do
  case $part in
    kernel | idle) on_node "$part" ;;
    tunnel) need_debian_root; on_node tunnel ;;
    first-byte)
      on_node first-byte -t NodePort
      PROXY_PAUSE=1ms on_node first-byte -t NodePort
      ;;
    # These leave a node busy for minutes, so they don't share one with the short trials.
    node-load) on_node first-byte -t 'memory|2,000 ports|probe' ;;
    proxy) PATH=$newest:$PATH on_control_plane proxy ;;
    *) on_control_plane "$part" ;;
  esac
done
node test/bench/report.mjs
node_modules/.bin/biome format --write docs/internals/benchmark.json
if [ -n "$against" ]; then
  node test/bench/compare.mjs "$against"
  rm -r "$BENCH_FOLDER"
fi
