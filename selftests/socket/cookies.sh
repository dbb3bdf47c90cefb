#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Cookies that are stale or guessed. The staged cases are in tools/rds-selftest/src/cookies.rs.
#
# guest: --kernel stock --cpus 1
# creates: dummy0 rdma1

source "${BASH_SOURCE%/*}/../lib/lib.sh"

staged() {
	defer restore_host
	rds-selftest --staged "$1"
}

test_a_guesser_is_slowed_and_named() {
	local slowed

	setpriv --reuid 65534 rds-selftest --staged guesser_is_slowed
	expect_match "the log" "$(dmesg)" 'rds_ib_rs: slowing user 65534 '
	# Another user still has several operations in flight at once.
	slowed=$(rds-selftest --counter send_user_slowed)
	rds-selftest statuses_come_in_order
	expect_eq "users that were slowed" "$(rds-selftest --counter send_user_slowed)" "$slowed"
}

test_a_stale_cookie_reaches_nothing() {
	reload_module
	rdma link delete rdma0
	restore_host --device
	staged stale_cookie_after_a_replug
}

test_a_moved_address_revokes_its_regions() {
	ip -batch - <<<$'link add dummy0 mtu 4200 up type dummy\naddress add 192.0.2.5/24 dev '"$NETDEV"
	defer ip link delete dummy0
	rdma link add rdma1 type rxe netdev dummy0
	rds-selftest --staged moved_address_revokes_regions
}

add_case queued_guesses_are_not_tried staged queued_guesses_are_not_tried
add_case poll_follows_the_device staged poll_follows_the_device

run_cases
