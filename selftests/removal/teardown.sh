#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The faults T1 to T5 of docs/teardown.md, and the order of a removal. Each case forces its
# state, and shows from a trace that it got there.
#
# guest: --hooks --cpus 1
# timeout: 900

source "${BASH_SOURCE%/*}/../lib/teardown-cases-lib.sh"

# A mistake in the order would be a race between workers, so here the QP's worker is made to lose.
t1_id_and_cq_wait_for_the_qp() {
	restore_afterwards
	follow_log
	start_trace
	connect a "$HERE" "$THERE"
	channel close
	hold Retire
	note unloading
	rmmod rds_ib_rs &
	await 'held at Retire' 2
	# Time for whatever does not wait.
	pause 1
	note released
	release
	finish $! "the unload"
	read_trace
	expect_all_before ' note released' \
		" destroy_..|cm_id_destroy .* (src|dst)=[0-9.]+:18634 "
}

t3_flushed_sends_outlive_the_rings() {
	local worker
	# In a completion: wr_id, whose bit 31 marks a receive, and status, where 5 means flushed.
	local flushed=' completion index=0x[0-7]?[0-9a-f]{1,7} status=5'
	local send_unmapped='unmap direction=1$'

	restore_afterwards
	follow_log
	ip address add 192.0.2.5/24 dev eth0
	connect a "$HERE" 192.0.2.5
	hold Timers
	# The driver drops what is for an address that it does not have.
	ip address delete 192.0.2.5/24 dev eth0
	start_trace "p:rds/completion rxe_cq_post index=+0(\$arg2):x32 status=+8(\$arg2):u32" \
		"r:rds/polled rxe_poll_cq count=\$retval:s32" \
		"p:rds/unmap rds_ib_rs:ib_dma_unmap_single__extern direction=\$arg4:u32" \
		"p:rds/send rxe_post_send flags=+32(\$arg2):x32"
	hold Poll
	channel send a 1 100000
	await_event "$flushed"
	note removing
	in_time rdma link delete rdma0
	sync_log
	read_trace

	# The first send runs out of retries. The first frame of the second message is flushed, and has
	# no flags.
	expect_sequence ' send flags=0x4$' ' send flags=0x0$' "$flushed" ' note removing'
	capture '^([0-9]+) cm_event_handler .* DEVICE_REMOVAL'
	worker=$CAPTURED
	expect_all_before ' note removing' ' unmap'
	# The drain also polls for the other end, which may share the CQ, and unmaps what it receives.
	expect_sequence "^$worker polled count=[1-9]" "^$worker destroy_qp " "^$worker $send_unmapped" \
		"^$worker cm_event_done .* DEVICE_REMOVAL" ' destroy_cq '
	find_events "^$worker $send_unmapped"
	EVENTS=("${EVENTS[@]:0:FOUND[0]}")
	expect_events 1 "^$worker destroy_qp "
	! logged 'completion with status' || fail "a completion reached the link: $LOG"

	release
	ip address add 192.0.2.5/24 dev eth0
	add_device eth0
	channel check a
}

# expect_dropped_in_handler EVENT CAUSE TO: the link to TO ended in the handler of EVENT.
expect_dropped_in_handler() {
	local id

	await "$HERE to $3: down, $2"
	await_event "cm_event_done .* dst=$3:18634 .* $1 "
	capture "cm_event_handler (cm.id=[0-9]+) .* dst=$3:18634 .* $1 "
	id=$CAPTURED
	await_event "cm_id_destroy $id "
	expect_all_before "cm_event_done $id .* $1 consumer returns 0" "cm_id_destroy $id "
	expect_events 1 "cm_id_destroy $id "
}

id_is_dropped_in_its_own_handler() {
	restore_afterwards
	follow_log
	# The end that dials takes the only place, so its request is rejected.
	rmmod rds_ib_rs
	insmod "$RDS_KO" max_peers=1
	start_trace
	hold Timers
	channel open a "$HERE" "$THERE"
	channel send a 1
	expect_dropped_in_handler REJECTED rejected "$THERE"
	unload

	modprobe rds_ib_rs
	ping_in_background "$NOBODY"
	expect_dropped_in_handler ADDR_ERROR 'the address does not answer' "$NOBODY"
}

for name in t1_connect_times_out t1_children_go_before_the_listener t1_id_and_cq_wait_for_the_qp \
	t2_nothing_outlives_the_driver t3_flushed_sends_outlive_the_rings \
	t4_id_is_dropped_while_resolving t5_every_create_is_matched order \
	id_is_dropped_in_its_own_handler; do
	add_case "$name" "$name"
done

run_cases
