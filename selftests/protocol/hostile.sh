#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A peer on libibverbs that breaks the protocol. The cases are in tools/rds-selftest/src/hostile.rs.
#
# guest: --cpus 1
# timeout: 600

source "${BASH_SOURCE%/*}/../lib/lib.sh"

staged() {
	reload_module
	rds-selftest --staged "$1"
}

ip address add 192.0.2.4/24 dev "$NETDEV" || exit
for name in honest_script bad_frames packs bad_requests request_flood ping_flood \
	oracle_{long_messages,heartbeat,checksums}; do
	add_case "$name" staged "$name"
done

run_cases
