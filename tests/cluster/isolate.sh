#!/usr/bin/env bash
# Runs a command as root in new cgroups and namespaces that are prepared for a Kubernetes node. Its network has no route
# to the host's, and the host's sysctls are read-only. When the command exits, the kernel kills every other process.
# Usage: isolate.sh COMMAND...    (receives NODE_DIRECTORY and every HUB_ variable)
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/../../scripts/lib.sh"

# The kubelet requires the hierarchy name=systemd too.
HIERARCHIES=(cpu cpuacct cpuset memory devices freezer blkio pids name=systemd)
NODE_ADDRESS=10.244.0.1

# get_cgroup HIERARCHY: prints this process's line of /proc/self/cgroup without the id, as CONTROLLERS:PATH.
get_cgroup() { grep -E "^[0-9]+:([^:]*,)?$1(,[^:]*)?:" /proc/self/cgroup | cut -d: -f2-; }

create_cgroups() {
  local hierarchy cgroup parent
  for hierarchy in "${HIERARCHIES[@]}"; do
    if ! cgroup=$(get_cgroup "$hierarchy"); then
      log_message "The cgroup v1 hierarchy $hierarchy is not mounted. cgroup v2 is not supported."
      exit 1
    fi
    parent=/sys/fs/cgroup/${hierarchy#name=}${cgroup#*:}
    # cpu and cpuacct often share a hierarchy.
    [ ! -d "$parent/$node_name" ] || continue
    mkdir "$parent/$node_name"
    cgroup_directories+=("$parent/$node_name")
    if [ "$hierarchy" = cpuset ]; then
      cat "$parent/cpuset.cpus" >"$parent/$node_name/cpuset.cpus"
      cat "$parent/cpuset.mems" >"$parent/$node_name/cpuset.mems"
    fi
  done
}

remove_node() {
  local attempt_count=0 directory
  [ -z "${unshare_pid:-}" ] || { kill -KILL "$unshare_pid" && wait "$unshare_pid"; } 2>/dev/null || true
  for directory in "${cgroup_directories[@]}"; do
    # A cgroup is busy until its processes have exited.
    until find "$directory" -depth -type d -delete 2>/dev/null; do
      ((++attempt_count < 300)) || { log_message "Could not remove the cgroup $directory" && break; }
      sleep 0.1
    done
  done
  rm -rf --one-file-system "$node_directory"
}

run_in_namespaces() {
  local variables directory
  node_directory=$(mktemp --directory --tmpdir a2a-node-XXXXXX)
  node_name=$(basename "$node_directory")
  cgroup_directories=()
  trap remove_node EXIT
  trap 'exit 130' INT TERM HUP
  create_cgroups
  mapfile -t variables < <(env | grep '^HUB_')
  (
    for directory in "${cgroup_directories[@]}"; do echo "$BASHPID" >"$directory/cgroup.procs"; done
    exec env -i PATH="$PATH:/usr/sbin:/sbin" HOME="$node_directory" NODE_DIRECTORY="$node_directory" "${variables[@]}" \
      setpriv --pdeathsig KILL unshare --net --mount --pid --uts --ipc --cgroup --fork --kill-child --mount-proc "$0" "$@"
  ) &
  unshare_pid=$!
  local status=0
  wait "$unshare_pid" || status=$?
  unshare_pid=
  exit "$status"
}

# Prevents writes to the host's /run/mount.
mount() { command mount --no-mtab "$@"; }

# cover_file PATH CONTENT: mounts a private file over PATH.
cover_file() {
  local private_file=$NODE_DIRECTORY/mounts/${1//\//_}
  printf '%b\n' "$2" >"$private_file"
  mount --bind "$private_file" "$1"
}

mount_filesystems() {
  local hierarchy controllers directory
  mount -t sysfs -o ro sysfs /sys
  mount -t tmpfs tmpfs /sys/fs/cgroup
  for hierarchy in "${HIERARCHIES[@]}"; do
    controllers=$(get_cgroup "$hierarchy" | cut -d: -f1)
    mkdir "/sys/fs/cgroup/${hierarchy#name=}"
    mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "/sys/fs/cgroup/${hierarchy#name=}"
  done

  mkdir "$NODE_DIRECTORY/mounts"
  # The kubelet sets these three sysctls, which are not namespaced, unless they already have these values.
  for directory in /proc/sys/{vm,kernel,fs}; do mount --bind -o ro "$directory" "$directory"; done
  cover_file /proc/sys/vm/overcommit_memory 1
  cover_file /proc/sys/kernel/panic 10
  cover_file /proc/sys/kernel/panic_on_oops 1
  mount --bind /dev/null /dev/kmsg
  cover_file /etc/resolv.conf "nameserver 127.0.0.1"
  cover_file /etc/hosts "127.0.0.1 localhost node"
  for directory in /run /var/lib /var/log; do
    mkdir -p "$NODE_DIRECTORY/mounts$directory"
    mount --bind "$NODE_DIRECTORY/mounts$directory" "$directory"
  done
  # `unshare` has made every mount private, so this propagates only within the node.
  mount --make-rshared /
}

configure_network() {
  hostname node
  ip link set lo up
  # Without a fixed MAC address, a bridge changes its own whenever a pod is removed.
  ip link add cni0 address 02:00:0a:f4:00:01 type bridge
  ip address add "$NODE_ADDRESS/24" dev cni0
  ip link set cni0 up
  ip route add 10.96.0.0/16 dev cni0
  echo 1 >/proc/sys/net/ipv4/ip_forward
  echo 1 >/proc/sys/net/bridge/bridge-nf-call-iptables
}

if [ $$ = 1 ] && [ -n "${NODE_DIRECTORY:-}" ]; then
  mount_filesystems
  configure_network
  # Not `exec`: as process 1, this shell reaps the containers' orphaned processes.
  "$@"
elif [ "$(id -u)" = 0 ]; then
  run_in_namespaces "$@"
else
  mapfile -t variables < <(env | grep '^HUB_')
  run_as_root env PATH="$PATH" "${variables[@]}" "$0" "$@"
fi
