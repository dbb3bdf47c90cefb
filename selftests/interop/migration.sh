#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The steps of "Moving a cluster from the C modules" in docs/install.md. The peer is the node that
# moves, and this guest is another node, which keeps its socket open throughout.
#
# guest: --peer c --kernel stock --cpus 1

source "${BASH_SOURCE%/*}/../lib/sockets-lib.sh"

# is_drained CMD...: step 2, on the node that CMD reaches.
is_drained() {
	local status

	status=$("$@" rdsctl status --json) || return
	[[ ! $status =~ \"(queued|unacked|unread)_bytes\":[1-9] ]]
}

# move_the_peer: the messages before and after the move each arrive once.
move_the_peer() {
	local name

	serve before
	open_client
	seq 3000 >&"$CLIENT"
	# Step 1: the other node stops sending. Step 2: both drain.
	wait_for 60 "the client to send them all" has_queued 3000
	on_peer rdsctl ping --count 1 --timeout 60 "$HERE" >/dev/null
	rdsctl ping --count 1 --timeout 60 "$THERE" >/dev/null
	wait_for 60 "the moving node to drain" is_drained on_peer
	# Steps 3 to 5.
	stop_serving
	on_peer bash -ec 'rdma link delete rdma0; rmmod rds_rdma rds; modprobe rds_ib_rs
		rdma link add rdma0 type rxe netdev eth0'
	defer on_peer rmmod rds_ib_rs
	# Step 6: a peer answers, the programs start, and only then does the other node send again.
	on_peer rdsctl ping --count 3 --interval 0.01 --timeout 60 "$HERE" >/dev/null
	serve after
	defer stop_serving
	seq 3001 3100 >&"$CLIENT"
	await_line after 3100

	expect_count 3100 before after
	for name in recv_drop_no_sock recv_drop_dead_sock recv_drop_unread; do
		expect_eq "$name" "$(on_peer rds-selftest --counter "$name")" 0
	done
}

has_queued() {
	(($(rds-selftest --counter send_queued) >= $1))
}

test_beside_a_node_that_has_moved() {
	defer restore_state
	reload_rds
	move_the_peer
}

unload_c() {
	rdma link delete rdma0
	rmmod rds_rdma rds
}

test_beside_a_node_with_the_c_modules() {
	defer restore_state
	reload_rds
	rmmod rds_ib_rs
	modprobe rds_rdma
	defer unload_c
	move_the_peer
}

run_cases
