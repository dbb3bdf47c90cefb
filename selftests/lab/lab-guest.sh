#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What scripts/vm promises of a guest, and the library's helpers that need one.
#
# guest: --kernel stock
# lab-only: it tests the lab itself

source "${BASH_SOURCE%/*}/../lib/lib.sh"

expect_standard_device() {
	expect_eq "the MTU" "$(</sys/class/net/eth0/mtu)" 4200
	expect_match "the addresses" "$(ip -4 -brief address show dev eth0)" \
		'UP +192.0.2.[13]/24 192.0.2.[13]/24 *$'
	expect_match "the RDMA link" "$(rdma link show)" '^link rdma0/1 state ACTIVE .* netdev eth0 *$'
	expect_match "the driver" "$(</sys/class/infiniband/rdma0/node_desc)" rxe
}

test_is_as_promised() {
	expect_standard_device
	test -d /sys/module/rds_ib_rs
	mountpoint --quiet /sys/kernel/debug
	mountpoint --quiet /sys/kernel/tracing
	command -v rdsctl
	: >/tmp/writable
	expect_status 1 touch /src/read-only
}

test_module_loads_both_ways() {
	modprobe -r rds_ib_rs
	test ! -d /sys/module/rds_ib_rs
	modprobe rds_ib_rs
	rmmod rds_ib_rs
	insmod "$RDS_KO"
}

test_restore_undoes_damage() {
	ip link add extra type dummy
	ip address add 192.0.2.9/24 dev eth0
	ip address delete 192.0.2.1/24 dev eth0
	restore_state
	test ! -e /sys/class/net/extra
	expect_standard_device

	ip -batch - <<<$'address add 2001:db8::9/64 dev eth0\nlink set eth0 mtu 1500'
	tc qdisc add dev eth0 root netem
	restore_state
	expect_eq "the IPv6 addresses" "$(ip -6 address show dev eth0 scope global)" ""
	expect_match "the queueing discipline" "$(tc qdisc show dev eth0 root)" ' 0: root'
	expect_standard_device
}

test_restore_brings_the_nic_back() {
	echo 1 >/sys/class/net/eth0/device/../remove
	wait_for 30 "rdma0 to go" test ! -e /sys/class/infiniband/rdma0
	lab-restore --device
	expect_standard_device
}

resources_are_seen() {
	! no_rdma_resources
}

test_resources_are_noticed() {
	no_rdma_resources
	rping -s -a 192.0.2.1 &
	{ until rping -c -a 192.0.2.1; do :; done; } &
	wait_for 60 "a resource to show" resources_are_seen
}

test_children_of_the_last_case_are_dead() {
	expect_status 1 pgrep rping
	wait_for 30 "their resources to go" no_rdma_resources
}

run_cases
