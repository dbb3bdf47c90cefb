#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A sender that is reloaded numbers its messages anew. If its QP fails before the first of them
# lands, the other host sees only retransmissions, below the number that it expects.
#
# guest: --peer rust --cpus 1
# guest: --peer c --cpus 1
# timeout: 600

source selftests/traffic-lib.sh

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

lose() {
	tc qdisc replace dev eth0 root netem loss "$1"
}

# Raise the number that the peer expects. Its socket stays open, so it remembers that.
begin() {
	defer lab-restore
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
	lose 100%
	send_pings
	wait_for 90 "the QP to fail" qp_is_not "$qp"
	lose 0%
	expect_answers
}

is_connecting() {
	[[ $(rdma resource show qp) == *'type RC'* ]]
}

# The peer does not even learn that the link ended.
test_loss_during_the_reload() {
	begin
	lose 100%
	rmmod rds_ib_rs
	modprobe rds_ib_rs
	send_pings
	wait_for 90 "an attempt to connect" is_connecting
	lose 0%
	expect_answers
}

run_cases
