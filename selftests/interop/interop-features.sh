#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# IPv6, types of service, regions, reads, writes and zero-copy sends against the C modules, in both
# directions and through an unplug of each side. Also a peer that swaps modules.
#
# guest: --peer c --kernel stock --cpus 1
# timeout: 600

source "${BASH_SOURCE%/*}/../lib/interop-lib.sh"

# A link of each kind: its addresses on our side and on theirs, and its type of service.
readonly LINKS=('192.0.2.1 192.0.2.2 0' '192.0.2.1 192.0.2.2 32' '[2001:db8::1] [2001:db8::2] 0'
	'[fe80::1%2] [fe80::2%2] 0')

# ends SIDE LINK: set $here, $there and $tos.
ends() {
	if [[ $1 == us ]]; then read -r here there tos <<<"$2"; else read -r there here tos <<<"$2"; fi
}

# use_regions_from SIDE: on each link, read and write the other side's regions. Ours also sends
# without copying. No link breaks meanwhile, so no operation may fail.
use_regions_from() {
	local link here there tos extra=()

	[[ $1 == c ]] || extra=(zero-copy)
	for link in "${LINKS[@]}"; do
		ends "$1" "$link"
		expect_eq "the rounds from $here" \
			"$(on "$1" timeout 120 rds-transfers use "$here:0" "$there:$((7000 + tos))" "$tos" 2 "${extra[@]}")" \
			$'good\ngood'
	done
}

# The owners' sockets stay open throughout. No region is held at the moment of an unplug, as the C
# modules would never reconnect.
test_every_link_through_unplugs() {
	local side link here there tos user

	add_ipv6_addresses
	on_peer bash -ec 'source selftests/lib/traffic-lib.sh; add_ipv6_addresses'
	for side in us c; do
		defer on "$side" lab-restore --device
		for link in "${LINKS[@]}"; do
			ends "$side" "$link"
			: >"$CASE_TMP/owner"
			on "$side" rds-transfers own "$here:$((7000 + tos))" "$tos" >>"$CASE_TMP/owner" &
			wait_for 60 "the owner at $here" test -s "$CASE_TMP/owner"
		done
	done
	for side in us c; do
		use_regions_from "$side"
	done
	for side in us c; do
		on "$side" rdma link delete rdma0
		use_regions_from "${OTHER[$side]}" &
		user=$!
		on "$side" rdma link add rdma0 type rxe netdev eth0
		wait "$user"
		use_regions_from "$side"
	done
}

# The C modules queue 18 MiB during our outage, and then send it all to a port that is congested.
test_stopped_reader_of_a_c_sender() {
	local reader sender

	defer lab-restore --device
	rds-selftest --staged stopped_reader_takes_a_backlog >"$CASE_TMP/reader" &
	reader=$!
	wait_for 60 "the reader" test -s "$CASE_TMP/reader"
	rdma link delete rdma0
	on_peer rds-selftest --staged backlog_for_a_stopped_reader >"$CASE_TMP/sender" &
	sender=$!
	wait_for 60 "the sender" test -s "$CASE_TMP/sender"
	lab-restore --device
	wait "$reader" || fail "$(<"$CASE_TMP/reader")"
	wait "$sender" || fail "$(<"$CASE_TMP/sender")"
}

is_queued() {
	(($(rds-selftest --counter send_queued) >= $1))
}

# Our messages wait while the peer swaps. They are packed only for a peer that takes packs.
test_peer_swaps_modules() {
	local step swap queued packs ping

	defer on_peer lab-restore
	# Each is the modules that go, those that come, and how many packs that gives.
	for step in 'rds_rdma rds/rds_ib_rs/1' 'rds_ib_rs/rds rds_rdma/0' 'rds_rdma rds/rds_ib_rs/1'; do
		IFS=/ read -ra swap <<<"$step"
		on_peer rdma link delete rdma0
		# So that nothing is sent into the old link.
		rdma link delete rdma0
		lab-restore --device
		queued=$(rds-selftest --counter send_queued) packs=$(rds-selftest --counter ib_tx_packs)
		rdsctl ping --count 10 --interval 0.001 --timeout 120 --source 192.0.2.1 192.0.2.2 \
			>"$CASE_TMP/pings" &
		ping=$!
		wait_for 60 "the pings to be queued" is_queued $((queued + 10))
		on_peer bash -ec "rmmod ${swap[0]}; modprobe -a ${swap[1]}; lab-restore --device"
		wait "$ping"
		expect_match "the pings" "$(<"$CASE_TMP/pings")" '10 sent, 10 answered'
		expect_eq "packs to ${swap[1]}" $(($(rds-selftest --counter ib_tx_packs) - packs)) "${swap[2]}"
	done
}

run_cases
