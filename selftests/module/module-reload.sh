#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A sender that is reloaded numbers its messages anew. If its QP fails before the first of them
# lands, the other host sees only retransmissions, below the number that it expects.
#
# guest: --peer rust --cpus 1
# guest: --peer c --cpus 1
# timeout: 600

source "${BASH_SOURCE%/*}/../lib/traffic-lib.sh"

readonly HERE=192.0.2.1 THERE=192.0.2.2

# connected_qp: print the number of our QP, if there is one.
connected_qp() {
	[[ $(rdma resource show qp) =~ lqpn\ ([0-9]+)\ [^$'\n']*type\ RC\ state\ RTS ]] &&
		echo "${BASH_REMATCH[1]}"
}

# qp_is_not NUMBER
qp_is_not() {
	[[ $(connected_qp) != "$1" ]]
}

# Not with netem: a packet that meets the change of queueing discipline ends rxe's CM.
lose_packets() {
	ip neighbour replace "$THERE" lladdr 02:00:00:00:00:99 dev eth0 nud permanent
}

deliver_packets() {
	ip neighbour flush to "$THERE" dev eth0 nud all
}

# Raise the number that the peer expects. Its socket stays open, so it remembers that.
begin() {
	defer lab-restore
	defer deliver_packets
	on_peer rdsctl stress --persist --direction receive --source "$THERE" "$HERE" >/dev/null &
	rdsctl stress --direction send --count 40 --size 64 --source "$HERE" "$THERE" >/dev/null
}

# Each ping is one message, and none is sent twice by user space.
send_pings() {
	rdsctl ping --count 10 --interval 0.01 --timeout 120 --source "$HERE" "$THERE" \
		>"$CASE_TMP/pings" &
	PINGER=$!
}

expect_answers() {
	wait "$PINGER"
	expect_match "the pings" "$(<"$CASE_TMP/pings")" '10 sent, 10 answered'
}

test_loss_after_the_reload() {
	local qp

	begin
	rmmod rds_ib_rs
	modprobe rds_ib_rs
	wait_for 90 "the peer to connect again" connected_qp >/dev/null
	qp=$(connected_qp)
	lose_packets
	send_pings
	wait_for 90 "the QP to fail" qp_is_not "$qp"
	deliver_packets
	expect_answers
}

is_connecting() {
	[[ $(rdma resource show qp) == *'type RC'* ]]
}

# The peer does not even learn that the link ended.
test_loss_during_the_reload() {
	begin
	lose_packets
	rmmod rds_ib_rs
	modprobe rds_ib_rs
	send_pings
	wait_for 90 "an attempt to connect" is_connecting
	deliver_packets
	expect_answers
}

run_cases
