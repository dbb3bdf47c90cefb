#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The patches of `make mutants` still fit the sources, and name checks that exist.
#
# guest: none

source "${BASH_SOURCE%/*}/../lib/lib.sh"

fits() {
	local check

	patch --quiet --dry-run --fuzz=0 -p1 <"$1"
	check=$(sed -n 's/^Caught-by: //p' "$1")
	if [[ $check == cargo:* ]]; then
		grep -rq "fn ${check#*:}" tools/proto-test || fail "there is no test for '$check'"
		return
	fi
	compgen -G "selftests/*/${check%%:*}.sh" >/dev/null || fail "there is no test for '$check'"
	grep -rqsw "${check#*:}" selftests/{,*/}"${check%%:*}"* || fail "there is no case for '$check'"
}

for patch in selftests/mutants/*.patch; do
	add_case "$(basename "$patch" .patch)_fits" fits "$patch"
done

run_cases
