# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# In a guest: list the conformance suite's cases, and run each.

source selftests/lib/traffic-lib.sh

listing=$(rds-selftest --list) || exit
echo "$listing"
add_ipv6_addresses
# Those where the C modules differ come last, as some leave a link broken for good, or never end.
for wanted in like unlike; do
	limit=120
	[[ $LAB_RDS$wanted != cunlike ]] || limit=10
	while read -r _ name likeness; do
		[[ $likeness != "$wanted" ]] || timeout "$limit" rds-selftest "$name" 2>/dev/null
	done <<<"$listing"
done
true
