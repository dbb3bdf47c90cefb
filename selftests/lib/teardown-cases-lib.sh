# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The cases of docs/teardown.md that need no hooks, so that they run on both builds.

source "${BASH_SOURCE%/*}/teardown-lib.sh"
source "${BASH_SOURCE%/*}/teardown-trace-lib.sh"

readonly HERE=192.0.2.1 THERE=192.0.2.3 NOBODY=192.0.2.99
readonly REMOVED='r:rds/removed __ib_unregister_device'

# The number of the first id that makes a QP for a link from FROM to TO.
capture_id() {
	capture "cm_qp_create (cm.id=[0-9]+) src=$1:[0-9]+ dst=$2:"
}

ping_in_background() {
	rdsctl ping --quiet --count 1 --timeout 300 --source "$HERE" "$1" >/dev/null &
	PINGER=$!
}

stop_ping() {
	kill "$PINGER"
	wait "$PINGER" || true
}

t1_connect_times_out() {
	local id

	restore_afterwards
	nobody_at "$NOBODY"
	start_trace
	ping_in_background "$NOBODY"
	await_event ' create_qp '
	# With no socket left, there is no second attempt to keep the CQ.
	stop_ping
	await_event ' destroy_pd '
	keep_ours
	capture_id "$HERE" "$NOBODY"
	id=$CAPTURED
	expect_events 0 'cm_event_handler .* (ESTABLISHED|REJECTED|DEVICE_REMOVAL)'
	expect_events 1 ' destroy_qp '
	expect_all_before ' destroy_qp ' "cm_id_destroy $id "
	expect_all_before "cm_id_destroy $id " ' destroy_cq '
	expect_all_before ' destroy_cq ' ' destroy_pd '
}

t1_children_go_before_the_listener() {
	local child

	restore_afterwards
	start_trace
	connect a "$HERE" "$THERE"
	unload
	read_trace
	capture "cm_qp_create (cm.id=[0-9]+) src=$THERE:18634 "
	child=$CAPTURED
	expect_all_before "cm_qp_destroy $child " "cm_id_destroy $child "
	expect_all_before "cm_id_destroy $child " 'cm_id_destroy .* src=0.0.0.0:18634 '
}

t2_nothing_outlives_the_driver() {
	local driver=${DRIVERS[$LAB_RDMA]}

	restore_afterwards
	# The core's verbs are probed too, as nothing can be probed in a driver that is gone.
	start_trace "$REMOVED" p:rds/verb_{'qp ib_destroy_qp','cq ib_destroy_cq','pd ib_dealloc_pd'}_user
	connect a "$HERE" "$THERE"
	in_time rdma link delete rdma0
	# Under lockdep each of a driver's sockets pins it, and siw's last as long as TCP likes.
	if [[ $LAB_RDMA == rxe ]]; then
		wait_for 60 "the driver's sockets to go" grep -qx 0 "/sys/module/$driver/refcnt"
		in_time rmmod "$driver"
	fi
	# What is queued holds nothing of the device either.
	channel send a 1 9000
	unload
	read_trace
	keep_ours
	expect_events 1 ' destroy_pd '
	# An id without a port is a later attempt's, which found no device to bind to.
	expect_all_before ' (destroy|verb)_|cm_id_destroy .* src=192[0-9.]+:[1-9]' ' removed'
}

_has_given_up_on() {
	[[ $(rdsctl status --json "$1" || true) == *'"state":"idle"'* ]]
}

t4_id_is_dropped_while_resolving() {
	restore_afterwards
	# The first resolution of an address is over too soon.
	expect_status 1 rdsctl ping --count 1 --timeout 0.01 "$NOBODY" &>/dev/null
	wait_for 60 "the first resolution to fail" _has_given_up_on "$NOBODY"
	start_trace "r:rds/resolving rdma_resolve_addr status=\$retval:s32" \
		'p:rds/cancel rdma_addr_cancel'
	ping_in_background "$NOBODY"
	# A resolution lasts 5 s, so do not spend them on reading the trace.
	wait_for 60 "a resolution" grep -q 'resolving: .* status=0' "$TRACING/trace"
	stop_ping
	unload
	read_trace
	expect_sequence ' resolving status=0' "cm_id_destroy .* dst=$NOBODY:" ' cancel'
	expect_events 0 'cm_event_handler|cm_qp_| (create|destroy)_'
	no_rdma_resources
}

expect_matched() {
	local kind made

	read_trace
	keep_ours
	for kind in qp cq pd mr; do
		find_events " create_$kind " || fail_with_trace "no $kind was made"
		made=${#FOUND[@]}
		expect_events "$made" " destroy_$kind "
		echo "$1: $made of $kind made and destroyed"
	done
	: >"$TRACING/trace"
}

t5_every_create_is_matched() {
	restore_afterwards
	start_trace
	connect a "$HERE" "$THERE"
	connect b "$HERE" "$HERE"
	unload
	expect_matched unload

	modprobe rds_ib_rs
	connect a "$HERE" "$THERE"
	connect b "$HERE" "$HERE"
	in_time rdma link delete rdma0
	expect_matched removal
}

order() {
	local remover end id

	restore_afterwards
	start_trace "$REMOVED" 'r:rds/id_freed _destroy_id' 'r:rds/tasklet_killed tasklet_kill'
	connect a "$HERE" "$THERE"
	in_time rdma link delete rdma0
	read_trace
	keep_ours
	capture '^([0-9]+) removed'
	remover=$CAPTURED
	# The end that dialled is told first. It disconnects the other, which may thus be closed in
	# the ordinary way before its turn comes.
	capture_id "$HERE" "$THERE"
	id=$CAPTURED
	expect_sequence "^$remover cm_event_handler $id .* DEVICE_REMOVAL" \
		"^$remover cm_qp_destroy $id " "^$remover destroy_qp " \
		"^$remover cm_event_done $id .* DEVICE_REMOVAL consumer returns -?[1-9]" \
		"^$remover cm_id_destroy $id " "^$remover id_freed" ' tasklet_killed'
	expect_events 1 "cm_id_destroy $id "
	capture_id "$THERE" "$HERE"
	for end in "$id" "$CAPTURED"; do
		expect_all_before "cm_qp_destroy $end " "cm_id_destroy $end "
		expect_all_before "cm_id_destroy $end " ' destroy_cq '
	done
	find_events ' create_cq '
	expect_events "${#FOUND[@]}" ' tasklet_killed'
	expect_sequence ' destroy_cq ' ' tasklet_killed'
	expect_all_before ' destroy_cq | tasklet_killed' ' destroy_pd '
	expect_all_before ' destroy_pd ' ' removed'
}
