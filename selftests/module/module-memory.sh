#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The unload gives all memory back. Under KASAN, the quarantine and the shadow would drown that out.
#
# guest: --kernel stock --cpus 1

source "${BASH_SOURCE%/*}/../lib/teardown-lib.sh"

readonly HERE=192.0.2.1 THERE=192.0.2.3

# measure: set $USED to the kilobytes that are neither free, nor user space's, nor a file's.
measure() {
	local cache

	echo 3 >/proc/sys/vm/drop_caches
	for cache in /sys/kernel/slab/kmalloc-{1,2,4,8}k; do
		echo 1 >"$cache/shrink"
	done
	USED=$(kib_outside Cached AnonPages)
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
		insmod "$RDS_KO"
		fill
		if ((round == 1)); then
			measure
			echo "in use: $((USED - before)) kB"
			((USED - before > 6000)) || fail "the measure does not see the rings"
		fi
		unload
	done
	# The rings of these rounds had 18 MB.
	wait_for 20 "the memory to return" uses_under $((before + 2000)) ||
		fail "$((USED - before)) kB are left"
	echo "left: $((USED - before)) kB"
}

run_cases
