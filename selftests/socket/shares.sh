#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# No user or cgroup takes all of the host's receive memory, peers or links. The staged cases are in
# tools/rds-selftest/src/shares.rs.
#
# guest: --kernel stock --memory 320 --cpus 1

source "${BASH_SOURCE%/*}/../lib/isolation-lib.sh"

readonly MIB=$((1 << 20))

with_little_receive_memory() {
	start_afresh
	set_sysctl ib/max_recv_allocation 4096
}

test_readers_beside_another_users_hog() {
	with_little_receive_memory
	in_background greedy_hog "${AS_NOBODY[@]}"
	staged readers_keep_moving
}

test_readers_beside_their_users_hog() {
	with_little_receive_memory
	staged readers_beside_their_users_hog
}

test_drained_sockets_hold_nothing() {
	with_little_receive_memory
	staged drained_sockets_hold_nothing prlimit --nofile=4096
}

# The hog asserts that it is stopped at its share.
test_bypass_prot_mem_lifts_nothing() {
	local bypass=/proc/sys/net/core/bypass_prot_mem

	[[ -e $bypass ]] || skip "the kernel has no net.core.bypass_prot_mem"
	with_little_receive_memory
	# shellcheck disable=SC2016
	in_background greedy_hog unshare --net \
		sh -c 'ip link set lo up && echo 1 >"$0" && exec "$@"' "$bypass" "${AS_NOBODY[@]}"
}

test_cgroup_ends_near_its_limit() {
	local peak

	start_afresh
	make_group
	echo $((8 * MIB)) >"$GROUP/memory.max"
	in_background sockets_that_never_read "${IN_GROUP[@]}"
	staged feed_sockets_that_never_read
	peak=$(<"$GROUP/memory.peak")
	echo "a cgroup of 8192 KiB reached $((peak >> 10)) KiB"
	((peak >= 8 * MIB && peak <= 15 * MIB + MIB / 2)) || fail "that is not near its limit"
	expect_match "the events" "$(<"$GROUP/memory.events")" 'oom_kill 0'
}

test_no_reserved_memory() {
	make_group
	staged no_reserved_memory "${IN_GROUP[@]}"
}

# leaves_room CASE LIMIT: an ordinary user meets that limit, and root still gets a new link.
leaves_room() {
	in_background "$1" "${AS_NOBODY[@]}"
	expect_match "the log" "$(dmesg)" $'refusing a new peer: [^\n]*'"$2"
	link_up 192.0.2.1 192.0.2.3
}

test_a_user_gets_a_third_of_the_peers() {
	start_afresh max_peers=12
	leaves_room a_third_of_the_peers max_peers
}

# links_are_shared CASE
links_are_shared() {
	local count

	start_afresh
	set_sysctl ib/max_link_bytes $((16 * MIB))
	leaves_room "$1" max_link_bytes
	# Both ends of root's link, and of at most four of the user's.
	count=$(rdma resource show qp | grep -c ' type RC ')
	((count <= 10)) || fail "there are $count QPs"
}

add_case a_user_gets_a_third_of_the_links links_are_shared a_third_of_the_links
add_case every_type_of_service_at_once links_are_shared every_type_of_service_at_once

run_cases
