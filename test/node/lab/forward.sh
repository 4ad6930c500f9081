# Stands in for klipper-lb, since the lab reaches no registry. It takes the same variables.
set -eu
trap 'exit 0' TERM
for ip in $(echo "$DEST_IPS" | tr , ' '); do
  case $ip in
    *:*) tool=ip6tables to="[$ip]" ranges=$(echo "$SRC_RANGES" | tr , '\n' | grep : || true) forwarding=ipv6/conf/all/forwarding ;;
    *) tool=iptables to=$ip ranges=$(echo "$SRC_RANGES" | tr , '\n' | grep -v : || true) forwarding=ipv4/ip_forward ;;
  esac
  [ "$(cat /proc/sys/net/$forwarding)" = 1 ]
  $tool -t nat -A POSTROUTING -d "$ip" -p "$DEST_PROTO" -j MASQUERADE
  for range in $ranges; do
    $tool -t nat -A PREROUTING -s "$range" -p "$DEST_PROTO" --dport "$SRC_PORT" -j DNAT --to "$to:$DEST_PORT"
  done
done
sleep inf &
wait
