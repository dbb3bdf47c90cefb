#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A removal depends on nobody else, and disturbs nobody else.
#
# guest: --rdma rxe
# guest: --rdma siw
# timeout: 600
# creates: veth0 veth1 rdma1

source "${BASH_SOURCE%/*}/../lib/teardown-lib.sh"

# Print the numbers of the connected QPs on DEVICE.
connected_qps() {
	rdma resource show qp link "$1/1" | sed -n 's/.* lqpn \([0-9]*\) .*type RC state RTS.*/\1/p'
}

test_waits_for_neither_peer_nor_application() {
	local start

	restore_afterwards
	link_up 192.0.2.1 192.0.2.3
	start_stream 192.0.2.1 192.0.2.3
	kill -STOP "$STREAMER"
	expect_match "the QPs" "$(connected_qps rdma0)" $'^[0-9]+\n[0-9]+$'
	if [[ $RDS_TEST_DRIVER == rxe ]]; then
		# It loops its packets back by itself, but not to an address that it has lost.
		ip address delete 192.0.2.3/24 dev "$NETDEV"
	else
		defer tc qdisc delete dev lo root
		tc qdisc add dev lo root netem loss 100%
	fi
	start=$SECONDS
	in_time rdma link delete rdma0
	# The CM would go on asking for a disconnect for more than a minute.
	((SECONDS - start < 30)) || fail "the removal took $((SECONDS - start)) s"
	expect_match "the application" "$(<"/proc/$STREAMER/status")" 'State:.T'

	[[ $RDS_TEST_DRIVER == rxe ]] || tc qdisc change dev lo root netem loss 0%
	restore_host --device
	kill -CONT "$STREAMER"
	end_stream
}

test_another_device_is_undisturbed() {
	local before

	restore_afterwards
	ip -batch - <<-EOF
		link add veth0 type veth peer veth1
		address add 192.0.2.129/25 dev veth0
		address add 192.0.2.130/25 dev veth0
		link set veth0 up
		link set veth1 up
	EOF
	rdma link add rdma1 type "$RDS_TEST_DRIVER" netdev veth0
	connect other 192.0.2.129 192.0.2.130
	expect_match "the QPs of rdma1" "$(connected_qps rdma1)" $'^[0-9]+\n[0-9]+$'
	link_up 192.0.2.1 192.0.2.3
	start_stream 192.0.2.1 192.0.2.3
	before=$(connected_qps rdma0)
	expect_match "the QPs of rdma0" "$before" $'^[0-9]+\n[0-9]+$'

	in_time rdma link delete rdma1
	channel send other 1 9000
	wait_for_flow "$CASE_TMP/progress"
	expect_eq "the QPs of rdma0" "$(connected_qps rdma0)" "$before"
	finish_stream "$STREAMER" "$CASE_TMP/report"
	rdma link add rdma1 type "$RDS_TEST_DRIVER" netdev veth0
	channel check other
}

run_cases
