#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What teardown.sh shows, on the build that people use and on both drivers.
#
# guest: --rdma rxe
# guest: --rdma siw
# timeout: 600
# lab-only: it inspects the lab's own build of the module

source "${BASH_SOURCE%/*}/../lib/teardown-cases-lib.sh"

test_there_are_no_hooks() {
	local parameters

	parameters=$(modinfo --field parm "$RDS_KO")
	expect_match "the parameters" "$parameters" 'max_peers'
	[[ ! $parameters =~ hold|fail_ ]] || fail "a hook is among: $parameters"
	grep -q 'ib_post_send__extern.*\[rds_ib_rs\]' /proc/kallsyms
	expect_status 1 grep -aoE 'kapi_hook|5hooks7enabled|injected a failure|held at ' "$RDS_KO"
}

names=(t5_every_create_is_matched order)
# teardown.sh has these on rxe.
[[ $LAB_RDMA == rxe ]] || names+=(t1_children_go_before_the_listener
	t2_nothing_outlives_the_driver t4_id_is_dropped_while_resolving)
for name in "${names[@]}"; do
	add_case "$name" "$name"
done

run_cases
