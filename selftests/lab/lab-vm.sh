#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The promises of scripts/vm, on the kernel that boots fastest.
#
# guest: none
# timeout: 900

source "${BASH_SOURCE%/*}/../lib/lib.sh"

vm=(scripts/vm --kernel stock --rds none --cpus 1)

# run STATUS OPTION...: leaves the run's streams in $out and $err.
run() {
	local status=0

	"${vm[@]}" "${@:2}" >"$CASE_TMP/out" 2>"$CASE_TMP/err" || status=$?
	out=$(<"$CASE_TMP/out") err=$(<"$CASE_TMP/err")
	[[ $status == "$1" ]] || fail "status $status, expected $1: $out $err"
	[[ $err != *"did not halt"* ]] || fail "$err"
}

# The runner gives this script a PID namespace, so other runs' guests do not show.
no_qemu() {
	! grep -qs '^qemu' /proc/[0-9]*/comm
}

test_bad_usage_is_explained() {
	run 2 --rdma siw -- true
	expect_match "the message" "$err" "has no siw"
	run 2 --peer-run true -- true
	expect_match "the message" "$err" "needs --peer"
	run 2 --share "$CASE_TMP/absent" -- true
	expect_match "the message" "$err" "not a directory"
	run 2 --timeout 0 -- true
	expect_match "the message" "$err" "not a positive number"
}

test_arguments_streams_and_status() {
	local words=(' a  b' '' "\$(id) * ' \" \\" $'two\nlines' --)

	run 42 --kernel debug --rds c -- bash -c \
		'printf "<%s>" "$@"; cat; sleep 1000 & ls -d /sys/module/rds_rdma >/dev/stderr; exit 42' \
		- "${words[@]}" <<<input
	expect_eq "standard output" "$out" "$(printf '<%s>' "${words[@]}")input"
	expect_match "standard error" "$err" "runs the stock kernel.*/sys/module/rds_rdma"
	no_qemu
}

test_peer_shares_and_fails_the_run() {
	mkdir "$CASE_TMP/a, b"
	run 125 --share "$CASE_TMP/a, b" --timeout 100 --peer c --peer-run \
		'until grep -qs ping /mnt/share/f; do :; done; echo pong >>/mnt/share/f; echo bye; exit 3' \
		-- bash -c 'echo ping >/mnt/share/f; until grep -q pong /mnt/share/f; do :; done'
	expect_eq "the shared file" "$(<"$CASE_TMP/a, b/f")" $'ping\npong'
	expect_eq "standard output" "$out" "peer: bye"
	expect_match "the message" "$err" "peer's command failed with status 3"
}

test_warning_fails_its_case_and_the_run() {
	run 125 -- bash -c 'source selftests/lib/lib.sh
		test_loud() { dmesg --console-off; echo "WARNING: on purpose" >/dev/kmsg; }
		test_quiet() { :; }
		(run_cases); true'
	expect_match "the results" "$out" $'\nnot ok [12] loud'
	expect_match "the results" "$out" $'\nok [12] quiet'
	expect_match "the report" "$err" "WARNING: on purpose.*logged a warning"
}

test_crash_ends_the_run() {
	run 125 --timeout 60 -- bash -c 'echo c >/proc/sysrq-trigger'
	expect_match "the report" "$err" "Kernel panic.*the guest stopped"
}

test_timeout() {
	run 124 --timeout 5 -- bash -c 'echo started; sleep 1000'
	expect_eq "standard output" "$out" started
	no_qemu
}

has_qemu() {
	! no_qemu
}

signal_leaves_nothing() {
	"${vm[@]}" -- sleep 1000 &
	wait_for 120 "QEMU to start" has_qemu
	kill -s "$1" $!
	expect_status "$2" wait $!
	wait_for 5 "QEMU to end" no_qemu
}

add_case sigint_leaves_nothing signal_leaves_nothing INT 130
add_case sigterm_leaves_nothing signal_leaves_nothing TERM 143
add_case sigkill_leaves_nothing signal_leaves_nothing KILL 137

run_cases
