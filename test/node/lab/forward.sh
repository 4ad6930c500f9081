# Stands in for klipper-lb, since the lab reaches no registry. It takes the same variables, for IPv4 only.
set -eu
trap 'exit 0' TERM
[ "$(cat /proc/sys/net/ipv4/ip_forward)" = 1 ]
iptables -t nat -A POSTROUTING -d "$DEST_IPS" -p "$DEST_PROTO" -j MASQUERADE
for range in $(echo "$SRC_RANGES" | tr , ' '); do
  iptables -t nat -A PREROUTING -s "$range" -p "$DEST_PROTO" --dport "$SRC_PORT" -j DNAT --to "$DEST_IPS:$DEST_PORT"
done
sleep inf &
wait
