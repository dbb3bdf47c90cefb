#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# An address moves to another adapter under a stream. Two veths on a bridge with eth0 are the adapters.
#
# guest: --peer rust --kernel stock --cpus 1

HERE=192.0.2.10
source "${BASH_SOURCE%/*}/../lib/failover-lib.sh"

make_adapters() {
	restore_state
	rdma link delete rdma0
	echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore
	ip address flush dev eth0
	add_switch down
	trace_events link
}

expect_device() {
	expect_match "the status" "$(rdsctl status --json "$THERE")" "\"device\":\"$1\""
}

test_links_follow_an_address_that_is_moved_by_hand() {
	local from=left to=right

	make_adapters
	ip -batch - <<<$'link set left up\nlink set right up\n'"address add $HERE/24 dev left"
	rdma -b - <<<$'link add rdma-left type rxe netdev left\nlink add rdma-right type rxe netdev right'
	start_stream "$HERE" "$THERE"
	for _ in 1 2; do
		expect_device "rdma-$from"
		mark
		ip -batch - <<<"address delete $HERE/24 dev $from"$'\n'"address add $HERE/24 dev $to"
		echo "up on the other adapter after $(time_of state=up) ms"
		wait_for_flow "$CASE_TMP/progress"
		expect_device "rdma-$to"
		# rxe's CM has ended if it said goodbye while the address was nowhere (docs/teardown.md).
		rdma -b - <<<"link delete rdma-$from"$'\n'"link add rdma-$from type rxe netdev $from"
		read -r from to <<<"$to $from"
	done
	end_stream
}

# rxe cannot receive on a bond's port, so the device is on the bond, which takes its port's MAC.
make_bond() {
	make_adapters
	ip -batch - <<-EOF
		link add bond mtu 4200 type bond mode active-backup fail_over_mac active miimon 100
		link set left master bond
		link set right master bond
		link set bond up
		address add $HERE/24 dev bond
	EOF
	rdma link add rdma-bond type rxe netdev bond
}

# switch_bond FROM TO: the old port goes down only afterwards, as a packet that it refused would end
# rxe's CM. It stays down until the caller has seen traffic.
switch_bond() {
	wait_for 30 "the other port" grep -qx up "/sys/class/net/$2/bonding_slave/mii_status"
	mark
	echo "$2" >/sys/class/net/bond/bonding/active_slave
	ip link set "$1-port" down
	echo "up on the other port after $(time_of state=up) ms"
}

# Without beats, nothing but the CM's event can tell of the switch.
test_a_quiet_link_is_told_that_its_bond_switched() {
	make_bond
	stop_beats
	stop_beats on_peer
	hold_link
	switch_bond left right
	expect_match "the trace" "$(<"$TRACING/trace")" 'state=down reason=address_moved'
	link_up "$HERE" "$THERE"
}

# The RDMA core makes the GIDs anew for the new MAC. A packet that rxe sends meanwhile breaks the link,
# which may be before the CM's event.
test_links_follow_a_bond_that_switches() {
	local from=left to=right

	make_bond
	start_stream "$HERE" "$THERE"
	for _ in 1 2; do
		switch_bond "$from" "$to"
		expect_match "the trace" "$(<"$TRACING/trace")" 'state=down reason=(address_moved|broken)'
		wait_for_flow "$CASE_TMP/progress"
		ip link set "$from-port" up
		read -r from to <<<"$to $from"
	done
	end_stream
}

run_cases
