#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# An address moves to another adapter under a stream. Two veths on a bridge with eth0 are the adapters.
#
# guest: --peer rust --kernel stock --cpus 1

source selftests/failover-lib.sh

readonly MOVER=192.0.2.10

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
	ip -batch - <<<$'link set left up\nlink set right up\n'"address add $MOVER/24 dev left"
	rdma -b - <<<$'link add rdma-left type rxe netdev left\nlink add rdma-right type rxe netdev right'
	start_stream "$MOVER"
	for _ in 1 2; do
		expect_device "rdma-$from"
		mark
		ip -batch - <<<"address delete $MOVER/24 dev $from"$'\n'"address add $MOVER/24 dev $to"
		echo "up on the other adapter after $(time_of state=up) ms"
		wait_for_flow "$CASE_TMP/progress"
		expect_device "rdma-$to"
		# rxe's CM has ended if it said goodbye while the address was nowhere (docs/teardown.md).
		rdma -b - <<<"link delete rdma-$from"$'\n'"link add rdma-$from type rxe netdev $from"
		read -r from to <<<"$to $from"
	done
	end_stream
}

# rxe cannot receive on a bond's port, so the device is on the bond, which takes its port's MAC. The old
# port goes down only afterwards, as a packet that it refused would end rxe's CM.
test_links_follow_a_bond_that_switches() {
	local from=left to=right

	make_adapters
	ip -batch - <<-EOF
		link add bond mtu 4200 type bond mode active-backup fail_over_mac active miimon 100
		link set left master bond
		link set right master bond
		link set bond up
		address add $MOVER/24 dev bond
	EOF
	rdma link add rdma-bond type rxe netdev bond
	start_stream "$MOVER"
	for _ in 1 2; do
		wait_for 30 "the other port" grep -qx up "/sys/class/net/$to/bonding_slave/mii_status"
		mark
		echo "$to" >/sys/class/net/bond/bonding/active_slave
		ip link set "$from-port" down
		echo "up on the other port after $(time_of state=up) ms"
		expect_match "the trace" "$(<"$TRACING/trace")" 'state=down reason=address_moved'
		wait_for_flow "$CASE_TMP/progress"
		ip link set "$from-port" up
		read -r from to <<<"$to $from"
	done
	end_stream
}

run_cases
