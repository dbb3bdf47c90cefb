#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# No call's cost grows with other sockets' state. The guest's clock counts instructions and skips
# idle time, so the cases that wait for time-outs are here too. The staged cases are in costs.rs,
# isolation.rs and shares.rs of tools/rds-selftest/src.
#
# guest: --kernel stock --icount
# lab-only: it needs one CPU, and a clock that counts instructions
# timeout: 900

source "${BASH_SOURCE%/*}/../lib/isolation-lib.sh"

test_unreachable_peers() {
	add_ipv6_addresses
	afresh cost_of_unreachable_peers
}

test_path_probes_can_be_turned_off() {
	local value

	ip neighbour replace 192.0.2.98 lladdr 02:00:00:00:00:98 dev eth0
	defer ip neighbour delete 192.0.2.98 dev eth0
	for value in 0 1; do
		start_afresh
		set_sysctl path_probes "$value"
		staged echoes_follow_the_sysctl
	done
}

is_throttled() {
	[[ $(<"$GROUP/memory.events") =~ high\ [1-9] ]]
}

test_memory_high_slows_no_other_sender() {
	local first

	start_afresh
	make_group
	in_background second_sender_connects_at_once
	"${IN_GROUP[@]}" rds-selftest --staged throttled_first_sender >/dev/null &
	first=$!
	defer _end_process "$first"
	wait "$BACKGROUND" || fail "$(<"$CASE_TMP/second_sender_connects_at_once")"
	wait_for 60 "the first sender to be throttled" is_throttled
}

test_server_outlives_its_clients() {
	start_afresh max_peers=4
	# Small rings make the links cheap.
	set_sysctl ib/max_recv_wr 16
	set_sysctl ib/max_send_wr 16
	staged server_outlives_its_clients
}

test_long_queues_hold_nobody_up() {
	start_afresh
	set_sysctl max_orphan_bytes $((256 << 20))
	staged long_queues_hold_nobody_up
}

soon_idle() {
	start_afresh
	set_sysctl idle_timeout_ms 1000
	staged "$1"
}

for name in used_link_is_kept departed_peer_is_forgotten; do
	add_case "$name" soon_idle "$name"
done
for name in short_message_overtakes_writes cancel_posts_nothing; do
	add_case "$name" afresh "$name" chrt --fifo 1
done
for name in closing congestion lists; do
	add_case "$name" afresh "cost_of_$name" prlimit --nofile=16384
done

run_cases
