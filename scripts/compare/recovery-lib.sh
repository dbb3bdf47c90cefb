# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The stage of recovery.sh and failover.sh: the wire, the modules, and rds-bench at both ends.
#
#   stopwatch, 192.0.2.1  <-- rxe -->  192.0.2.2, echo

source selftests/lib/events-lib.sh

readonly THERE=192.0.2.2
# What rdma0 and the addresses are put on.
netdev=eth0

# The wire

# This guest drops the packets of both directions, so that both return at one moment. It does so
# by changing a queueing discipline that stays: a packet that meets a new one ends rxe's CM.
prepare_wire() {
	unplug
	modprobe -a sch_netem sch_ingress cls_matchall act_gact
	tc -batch - <<<$'qdisc add dev eth0 root netem\nqdisc add dev eth0 ingress'
	echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore
}

add_adapters() {
	add_switch up
	netdev=left
}

remove_adapters() {
	[[ $netdev == eth0 ]] || printf 'link delete %s\n' left right switch | ip -batch -
	netdev=eth0
}

# The modules

plug() {
	rdma link add rdma0 type rxe netdev "$netdev"
}

unplug() {
	local path

	for path in /sys/class/infiniband/*; do
		[[ ! -e $path ]] || rdma link delete "${path##*/}"
	done
}

# The C modules crash if they are unloaded with a connection up, so the devices go first.
unload() {
	unplug
	if [[ $LAB_RDS == c ]]; then rmmod rds_rdma rds; else rmmod rds_ib_rs; fi
}

load() {
	plug
	if [[ $LAB_RDS == c ]]; then modprobe -a rds rds_rdma; else modprobe rds_ib_rs; fi
}

# The two ends

# start_echo CODE: run shell code in the peer, and then the echo. /tmp/echo fills once it is ready.
start_echo() {
	: >/tmp/echo
	on_peer bash -ec "source scripts/compare/recovery-lib.sh; $1"$'\n'"exec rds-bench echo $THERE" \
		>>/tmp/echo &
	_echo=$!
}

stop_echo() {
	[[ ${_echo-} ]] || return 0
	kill "$_echo"
	wait "$_echo" || true
	_echo=
}

start_stopwatch() {
	coproc STOPWATCH { exec rds-bench stopwatch "$THERE" "$@"; }
	_stopwatch=$!
}

stop_stopwatch() {
	[[ ${_stopwatch-} ]] || return 0
	kill "$_stopwatch"
	wait "$_stopwatch" || true
	_stopwatch=
}

# ask ORDER...: give the stopwatch an order, and leave its answer in $ANSWER.
ask() {
	echo "$*" >&"${STOPWATCH[1]}"
	read -r -t 120 -u "${STOPWATCH[0]}" ANSWER || fail "the stopwatch did not answer '$*'"
}

# Expect an echo at each socket.
settle() {
	ask mark
	ask wait "${EPOCHREALTIME/./}" 90
	[[ $ANSWER != never ]] || fail "no echo came over a sound path"
}

# Leave both guests without modules and devices, and this one without addresses.
clear_stage() {
	local far

	stop_stopwatch
	stop_echo
	on_peer bash -ec 'source scripts/compare/recovery-lib.sh; unload' &
	far=$!
	unload
	remove_adapters
	ip -4 address flush dev eth0
	wait "$far"
}

# set_stage LOCAL...: after clear_stage, load all afresh, with a socket at each of these addresses.
set_stage() {
	start_echo load
	printf "address add %s/24 dev $netdev\n" "$@" | ip -batch -
	load
	wait_for 60 "the echo" test -s /tmp/echo
	start_stopwatch "$@"
}
