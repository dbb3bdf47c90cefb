#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The second guest, and on_peer.
#
# guest: --peer c --cpus 1

source "${BASH_SOURCE%/*}/../lib/lib.sh"

test_runs_the_c_modules_on_stock() {
	on_peer test -d /sys/module/rds_rdma
	expect_eq "the peer's kernel" "$(on_peer printenv LAB_KERNEL)" stock
}

test_wire_carries_whole_frames() {
	busybox ping -c 1 -W 30 -s 4172 192.0.2.2
}

test_status_and_streams() {
	expect_status 7 on_peer sh -c 'echo out; echo err >&2; exit 7' >"$CASE_TMP/1" 2>"$CASE_TMP/2"
	expect_eq "standard output" "$(<"$CASE_TMP/1")" out
	expect_eq "standard error" "$(<"$CASE_TMP/2")" err
}

test_arguments_stay_text() {
	local words=(' a  b' '' "\$(id) * ' \" \\" $'two\nlines')

	expect_eq "the words" "$(on_peer printf '<%s>' "${words[@]}")" "$(printf '<%s>' "${words[@]}")"
}

test_background_job_without_eth0() {
	defer lab-restore --device
	# rxe does not recover from a link flap.
	rdma link delete rdma0
	ip link set eth0 down
	on_peer bash -c 'trap "exit 9" TERM; echo started; sleep 100 & wait' >"$CASE_TMP/out" &
	wait_for 30 "the job's output" test -s "$CASE_TMP/out"
	kill $!
	expect_status 9 wait $!
	on_peer sleep 100 &
	wait_for 30 "a job to leave behind" on_peer pgrep sleep
}

test_jobs_of_the_last_case_are_dead() {
	wait_for 5 "the job to die" on_peer bash -c "! pgrep sleep"
}

run_cases
