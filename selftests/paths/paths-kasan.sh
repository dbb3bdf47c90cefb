#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Failing over between two adapters, on the debug kernel and on both drivers.
#
# guest: --peer rust --adapters 2 --cpus 1 --rdma rxe
# guest: --peer rust --adapters 2 --cpus 1 --rdma siw
# timeout: 900
# lab-only: it needs two guests with two adapters

source "${BASH_SOURCE%/*}/../lib/paths-lib.sh"

test_pulls_and_a_drain() {
	either_adapter_is_pulled
	peer_plug 0
	await_path 0 up true
	start_transfers
	expect_eq "the answer" "$(rdsctl drain rdma0)" "rdma0 is drained"
	transfers_succeed
	printf 'link delete rdma%s\n' 1 0 | rdma -b -
	plug 1
	transfers_succeed
}

run_cases
