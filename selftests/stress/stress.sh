#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A short round of scripts/stress-hotplug and scripts/stress-unload, run as on a real host.
#
# guest: --rdma rxe
# timeout: 900
# lab-only: it runs the stress scripts of a checkout

source "${BASH_SOURCE%/*}/../lib/traffic-lib.sh"

readonly LIGHT=(--device rdma0 --sockets 2 --rate 4 --window 1 --size '0,64,1-4k,4k-20k'
	--dead-host 192.0.2.99 --seed 1 --json)

# expect_counts KEY[.INNER_KEY]=VALUE...: in the last result.
expect_counts() {
	local pair keys

	for pair; do
		IFS=. read -ra keys <<<"${pair%=*}"
		expect_eq "${pair%=*}" "$(json_field "$CASE_TMP/result" "${keys[@]}")" "${pair#*=}"
	done
}

expect_put_back() {
	[[ -e /sys/class/infiniband/rdma0 && -d /sys/module/rds_ib_rs ]] || fail "something is missing"
	link_up 192.0.2.1 192.0.2.3
}

test_hotplug() {
	scripts/stress-hotplug "${LIGHT[@]}" --count 2 --means link,pci --disturb address,rdma \
		>"$CASE_TMP/result"
	expect_counts ok=true removals_live=2 means.link=1 means.pci=1 \
		disturbances.address=1 disturbances.rdma=1
	# Messages did pile up beside the stream.
	[[ $(<"$CASE_TMP/result") == *'"refused_stopped":'[1-9]*'"refused_dead":'[1-9]* ]] ||
		fail "no send was refused: $(<"$CASE_TMP/result")"
	expect_put_back
}

test_unload() {
	scripts/stress-unload "${LIGHT[@]}" --count 2 --means link --disturb kill,rdma >"$CASE_TMP/result"
	expect_counts ok=true unloads_linked=2 unloads_racing=2
	expect_put_back
}

device_is_gone() {
	[[ ! -e /sys/class/infiniband/rdma0 ]]
}

test_interrupted_run_fails_and_puts_back() {
	scripts/stress-hotplug "${LIGHT[@]}" --count 100 --means link --disturb none >"$CASE_TMP/result" &
	wait_for 120 "a removal" device_is_gone
	kill $!
	expect_status 1 wait $!
	expect_counts ok=false 'error="interrupted"'
	expect_put_back
}

test_refusals() {
	expect_status 2 scripts/stress-hotplug --device absent
	expect_status 2 scripts/stress-hotplug --device rdma0 --means netdev
}

run_cases
