#!/usr/bin/env bash
# Makes and breaks the guest's network.
#
#   network.sh make  eth0 (10.77.0.1) has no RDMA, and serves the bootstrap and TCP. roce0 and roce1 (10.78.0.1 and 2)
#                    are the ends of one link, and carry the RDMA NICs rxe0 and rxe1.
#   network.sh cut   The link loses every packet, and the ports stay active. What a NIC sends to itself still arrives.
#   network.sh down  Both ports are down.
#   network.sh mend  Undoes cut and down.
set -euo pipefail

if [[ ! -e /run/tutti-guest ]]; then
  echo "network.sh runs only inside guest.sh" >&2
  exit 1
fi

lose() { printf 'qdisc replace dev %s root netem loss %s\n' roce0 "$1" roce1 "$1" | tc -batch -; }

bring_up() {
  ip -batch - <<END
link set roce0 up
link set roce1 up
route replace 10.78.0.2 dev roce0 table 10
route replace 10.78.0.1 dev roce1 table 11
END
}

# Soft-RoCE in Linux 6.1 works only in the first network namespace, so both ends are in it. The rules come before
# the table of local addresses, which would send their packets through loopback.
make_devices() {
  echo 1 >/proc/sys/net/ipv4/conf/all/accept_local
  ip -batch - <<END
link set lo up
link add eth0 up type dummy
address add 10.77.0.1/24 dev eth0
link add roce0 type veth peer name roce1
address add 10.78.0.1/24 dev roce0
address add 10.78.0.2/24 dev roce1
rule add priority 10 iif lo from 10.78.0.1 table 10
rule add priority 11 iif lo from 10.78.0.2 table 11
rule add priority 12 table local
rule delete priority 0
END
  bring_up
  rdma link add rxe0 type rxe netdev roce0
  rdma link add rxe1 type rxe netdev roce1
  chmod a+rw /dev/infiniband/*
}

case ${1:-} in
  make) make_devices ;;
  cut) lose 100% ;;
  down) ip link set roce0 down ;;
  mend) bring_up && lose 0% ;;
  *)
    echo "usage: network.sh make|cut|down|mend" >&2
    exit 1
    ;;
esac
