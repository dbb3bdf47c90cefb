#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# When the module unloads, and its limit on peers.
#
# guest: --cpus 1
# timeout: 600

source "${BASH_SOURCE%/*}/../lib/teardown-lib.sh"

readonly HERE=192.0.2.1 THERE=192.0.2.3

test_unload_waits_only_for_open_sockets() {
	local start

	restore_afterwards
	ip address add 192.0.2.5/24 dev "$NETDEV"
	connect up "$HERE" "$THERE"
	channel open stuck "$HERE" 192.0.2.5
	ip address delete 192.0.2.5/24 dev "$NETDEV"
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
	echo 1000 >/proc/sys/net/rds/orphan_timeout_ms
	for address in 192.0.2.{98,99}; do
		ip address add "$address/24" dev "$NETDEV"
		channel open "$address" "$HERE" "$address"
		ip address delete "$address/24" dev "$NETDEV"
		channel send "$address" 1
	done
	expect_match "a third peer" "$(pings 5 "$THERE" || true)" 'No space left'
	await 'refusing a new peer: max_peers (2) is reached'

	# Both places are needed: one for each end.
	channel close
	wait_for 60 "the peers to be forgotten" pings 5 "$THERE" >/dev/null
}

run_cases
