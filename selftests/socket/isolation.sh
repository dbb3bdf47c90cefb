#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# No socket or dead host holds up another socket: the cases that move many bytes. They are in
# tools/rds-selftest/src/isolation.rs.
#
# guest: --kernel stock --cpus 1

source "${BASH_SOURCE%/*}/../lib/isolation-lib.sh"

# stopped_reader EXTENSIONS
stopped_reader() {
	start_afresh extensions="$1"
	set_sysctl max_orphan_bytes $((256 << 20))
	staged stopped_reader
}

add_case stopped_reader_on_a_plain_link stopped_reader 0
add_case stopped_reader stopped_reader 255
for name in sixteen_share_a_link live_host_beside_a_dead_one; do
	add_case "$name" afresh "$name"
done

run_cases
