#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# When the module unloads, what it leaves behind, and its limit on peers.
#
# timeout: 600

source selftests/teardown-lib.sh

readonly HERE=192.0.2.1 THERE=192.0.2.3

test_unload_waits_only_for_open_sockets() {
	local start

	restore_afterwards
	ip address add 192.0.2.5/24 dev eth0
	connect up "$HERE" "$THERE"
	channel open stuck "$HERE" 192.0.2.5
	ip address delete 192.0.2.5/24 dev eth0
	nobody_at 192.0.2.5
	channel send stuck 1 9000 60000
	expect_match "rmmod" "$(rmmod rds_ib_rs 2>&1 || true)" 'is in use'
	channel send up 1
	channel check up

	start=$SECONDS
	unload
	# An attempt to connect lasts 10 s.
	((SECONDS - start < 8)) || fail "the unload took $((SECONDS - start)) s"
	no_rdma_resources
}

pings() {
	rdsctl ping --quiet --count 1 --timeout "$1" --source "$HERE" "$2" 2>&1
}

test_max_peers_refuses_and_reclaims() {
	local address

	restore_afterwards
	follow_log
	rmmod rds_ib_rs
	insmod "$RDS_KO" max_peers=2
	for address in 192.0.2.{98,99}; do
		ip address add "$address/24" dev eth0
		channel open "$address" "$HERE" "$address"
		ip address delete "$address/24" dev eth0
		channel send "$address" 1
	done
	expect_match "a third peer" "$(pings 5 "$THERE" || true)" 'No space left'
	await 'refusing a new peer: max_peers (2) is reached'

	# Both places are needed: one for each end.
	channel close
	wait_for 60 "the peers to be forgotten" pings 5 "$THERE" >/dev/null
}

# measure: set $USED to the kilobytes that are neither free, nor user space's, nor a file's.
measure() {
	local cache

	echo 3 >/proc/sys/vm/drop_caches
	# This also empties KASAN's quarantine.
	for cache in /sys/kernel/slab/kmalloc-{1,2,4,8}k; do
		echo 1 >"$cache/shrink"
	done
	echo 1 >/proc/sys/vm/stat_refresh
	USED=$(awk '/^MemTotal:/ { n += $2 } /^(MemFree|Cached|AnonPages):/ { n -= $2 }
		$1 == "count:" { n -= 4 * $2 } END { print n }' /proc/meminfo /proc/zoneinfo)
}

uses_under() {
	measure
	((USED < $1))
}

# Six rings of receive buffers, and messages that nobody has read.
fill() {
	local name

	connect a "$HERE" "$THERE"
	connect b "$HERE" "$HERE"
	connect c "$THERE" "$THERE"
	for name in a b c; do
		channel send "$name" 65536 65536
	done
}

test_unload_leaves_no_pages() {
	local before round

	restore_afterwards
	# The first round fills caches that the kernel keeps.
	fill
	unload
	measure
	before=$USED
	for round in 1 2 3; do
		modprobe rds_ib_rs
		fill
		if ((round == 1)); then
			measure
			echo "in use: $((USED - before)) kB"
			((USED - before > 6000)) || fail "the measure does not see the rings"
		fi
		unload
	done
	# The rings of these rounds had 18 MB.
	wait_for 20 "the memory to return" uses_under $((before + 4000)) ||
		fail "$((USED - before)) kB are left"
	echo "left: $((USED - before)) kB"
}

run_cases
