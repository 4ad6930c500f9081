#!/usr/bin/env bash
# Boots Debian with a real systemd in one of the lab's network namespaces, and again whenever it reboots.
#
#   boot.sh <root folder> <work dir> <network namespace> <authorized key>
#
# All that it writes goes to the work dir. It needs a mount namespace of its own.
set -euo pipefail
root=$1 dir=$2 namespace=$3 key=$4

# systemd takes over the control group that it starts in, and node-down.sh removes it. "ip netns exec" hides the hierarchy.
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mkdir -p "/sys/fs/cgroup/$namespace"
echo $$ >"/sys/fs/cgroup/$namespace/cgroup.procs"

rm -rf "$dir"
mkdir -p "$dir"/{upper,work,root} /run/systemd
mount -t tmpfs tmpfs /run/systemd
mount -t overlay overlay -o "lowerdir=$root,upperdir=$dir/upper,workdir=$dir/work" "$dir/root"
cd "$dir/root"
cp "$key" etc/ssh/lab-key
echo 'AuthorizedKeysFile /etc/ssh/lab-key' >etc/ssh/sshd_config.d/lab.conf
# The lab has no DNS and no way out, so a lookup should fail at once.
echo 'nameserver 127.0.0.1' >etc/resolv.conf
echo 'Acquire::Retries 0;' >etc/apt/apt.conf.d/lab
printf '127.0.0.1 localhost %s\n192.0.3.10 vps.example.org\n' "$namespace" >etc/hosts
echo "$namespace" >etc/hostname
: >etc/machine-id

# Only the sysctls of its own network namespace can be written.
export SYSTEMD_NSPAWN_API_VFS_WRITABLE=network
REBOOT=133
status=$REBOOT
while [ $status = $REBOOT ]; do
  systemd-nspawn --quiet --boot --register=no --keep-unit --console=passive --resolv-conf=off --link-journal=no \
    --capability=CAP_NET_ADMIN --directory=. --machine="$namespace" --network-namespace-path="/run/netns/$namespace" >/dev/null &
  # SIGTERM makes it shut down.
  trap 'kill $!; wait' TERM
  status=0
  wait $! || status=$?
done
