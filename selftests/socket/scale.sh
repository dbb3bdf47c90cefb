#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# 1,000 sockets across 100 pairs of addresses; and 100 peers of one address that redial together.
#
# guest: --kernel stock --cpus 1

source "${BASH_SOURCE%/*}/../lib/lib.sh"

# This host has both ends of each link, which come close to the default limit.
make_room_for_links() {
	set_sysctl ib/max_link_bytes $((1 << 30))
}

test_many_pairs() {
	defer restore_host
	make_room_for_links
	printf "address add 192.0.2.%s/24 dev $NETDEV\n" {100..119} | ip -batch -
	rds-selftest --staged many_pairs
}

test_a_hundred_peers_redial_at_once() {
	make_room_for_links
	printf "address replace 192.0.2.%s/24 dev $NETDEV\n" {100..199} | ip -batch -
	rds-selftest --staged a_hundred_redial
}

run_cases
