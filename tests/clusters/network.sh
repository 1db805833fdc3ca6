# shellcheck shell=bash
# Hosts on a bridge, each with a network, a name and a boot id of its own. The script that sources
# this runs in namespaces of its own, so nothing here is seen outside them, and all ends with it.
set -eu
export BUSMARK_TOKEN=only-for-this-test

# hosts COUNT: node1 and up, at 10.9.0.1 and up. Each has eth0, whose other end is port1 and up.
hosts() {
  count=$1
  mount -t tmpfs none /run
  printf '127.0.0.1 localhost\n10.9.0.254 head\n' >hosts
  ip link set lo up
  ip link add switch type bridge
  ip addr add 10.9.0.254/24 dev switch
  ip link set switch up
  for n in $(seq "$count"); do
    echo "10.9.0.$n node$n" >>hosts
    cat /proc/sys/kernel/random/uuid >"boot$n"
    # Hosts with unlike CPUs are not compared, which keeps the noise of shared memory out.
    printf 'model name\t: CPU %s\n' "$n" >"cpu$n"
    ip netns add "node$n"
    ip link add "port$n" type veth peer name eth0 netns "node$n"
    ip link set "port$n" master switch up
    ip -n "node$n" addr add "10.9.0.$n/24" dev eth0
    ip -n "node$n" link set eth0 up
    ip -n "node$n" link set lo up
  done
  mount --bind hosts /etc/hosts
}

# on N COMMAND...
on() {
  # shellcheck disable=SC2016
  ip netns exec "node$1" unshare --uts --ipc sh -ec '
    hostname "node$0"
    mount --bind "boot$0" /proc/sys/kernel/random/boot_id
    mount --bind "cpu$0" /proc/cpuinfo
    mount -t tmpfs none /dev/shm
    exec "$@"' "$@"
}

sends_at() { tc -n "node$1" qdisc replace dev eth0 root tbf rate "$2" burst 128k latency 20ms; }
receives_at() { tc qdisc replace dev "port$1" root tbf rate "$2" burst 128k latency 20ms; }
shape_all() { for n in $(seq "$count"); do sends_at "$n" "$1" && receives_at "$n" "$1"; done; }

# drops N MATCH...: what host N sends is lost in the switch if it matches.
drops() {
  nft "add table bridge faults; add chain bridge faults forward { type filter hook forward priority 0; };
       add rule bridge faults forward iifname port$1 ${*:2} drop"
}

# Packets then cross the links as they would a wire, and not merged into larger ones.
without_offload() { for n in $(seq "$count"); do ip -n "node$n" link set eth0 gso_max_segs 1; done; }

# record NAME COMMAND...
record() {
  local status=0
  "${@:2}" >"$1.out" 2>"$1.err" || status=$?
  echo "$status" >"$1.status"
}

# check [FLAG]...: as torchrun would start it, on the hosts in $present or else on all.
check() {
  local started=()
  for n in ${present:-$(seq "$count")}; do
    RANK=$((n - 1)) WORLD_SIZE=$count MASTER_ADDR=node1 MASTER_PORT=29500 record "node$n" on "$n" \
      busmark check --join --size 1M -o all.json -o '{host}.json' --bad-hosts bad --good-hosts good "$@" &
    started+=($!)
  done
  wait "${started[@]}"
}
