#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Each value of the parameter `extensions` gives the frames that it should, and loses nothing.
#
# guest: --kernel stock --cpus 1

source "${BASH_SOURCE%/*}/../lib/traffic-lib.sh"

# carries EXTENSIONS PACKS FRAMES: a queue that waited for its link takes so many of each.
# The frames include a map and a probe from each end, a ping and its answer.
carries() {
	rmmod rds_ib_rs
	insmod "$RDS_KO" extensions="$1"
	expect_match "the packs and frames" "$(rds-selftest --staged queue_of_every_size)" "^$2 $3"$'\n'
	rds-selftest messages delivery zero_copy transfers
}

add_case close_after_a_few_sends chrt --fifo 1 rds-selftest --staged close_after_a_few_sends
add_case few_for_a_deaf_socket rds-selftest --staged few_for_a_deaf_socket
add_case none carries 0 0 55
add_case packs carries 1 1 46
add_case large_frames carries 2 0 27
add_case all carries 255 2 10

run_cases
