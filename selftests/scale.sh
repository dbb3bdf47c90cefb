#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# 1,000 sockets across 100 pairs of addresses.
#
# guest: --kernel stock --cpus 1

source selftests/lib.sh

test_many_pairs() {
	printf 'address add 192.0.2.%s/24 dev eth0\n' {100..119} | ip -batch -
	rds-selftest --staged many_pairs
}

run_cases
