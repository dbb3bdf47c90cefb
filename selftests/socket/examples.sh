#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The examples of docs/sockets.md, and the list of differences in docs/compatibility.md.
#
# guest: --kernel stock --cpus 1
# lab-only: it reads the docs and the examples in a checkout

source "${BASH_SOURCE%/*}/../lib/lib.sh"

test_c() {
	expect_eq "the output" "$(rds-example-write 192.0.2.1 192.0.2.3)" "written from afar"
}

test_python() {
	expect_eq "the output" "$(python3 tools/examples/echo.py 192.0.2.1 192.0.2.3)" $'ONE\nTWO\nTHREE'
}

test_rust() {
	expect_eq "the output" "$(rds-example-hello 192.0.2.1:4000 192.0.2.3:4000)" hello
}

test_each_difference_is_listed() {
	local page name likeness listing

	page=$(<docs/compatibility.md) listing=$(rds-selftest --list)
	while read -r _ name likeness; do
		[[ $likeness == like || $page == *"\`$name\`"* ]] || fail "docs/compatibility.md lacks $name"
	done <<<"$listing"
}

run_cases
