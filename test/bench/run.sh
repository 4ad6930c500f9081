#!/usr/bin/env bash
# npm run bench [-- admission|latency|fairness|blocking|proxy|scale|per-service|kernel|idle|first-byte|tunnel]. It rewrites the table of docs/performance.md.
set -euo pipefail
source "$(dirname "$0")/../node/lab/prepare.sh"
need_packages haproxy wrk iperf3

# The agent's pod runs Node 24, whose streams differ from Node 20's.
newest=$(from_conda_forge node-24 nodejs=24)

export BENCHMARK=1
vitest=(node_modules/.bin/vitest run --project bench --no-file-parallelism)
[ $# -gt 0 ] || set -- admission latency fairness blocking proxy scale per-service kernel idle first-byte tunnel
for part in "$@"; do
  case $part in
    kernel | idle | tunnel) in_lab iptables "${vitest[@]}" "$part" ;;
    first-byte)
      in_lab iptables "${vitest[@]}" first-byte
      PROXY_PAUSE=1ms in_lab iptables "${vitest[@]}" first-byte -t NodePort
      ;;
    proxy) PATH=$newest:$PATH "${vitest[@]}" proxy ;;
    *) "${vitest[@]}" "$part" ;;
  esac
done
node test/bench/report.mjs
