# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# teardown-lib.sh, and the means to read what rdsctl says.

source "${BASH_SOURCE%/*}/teardown-lib.sh"

# shellcheck disable=SC2034
readonly A=192.0.2.1 B=192.0.2.3 ABSENT=192.0.2.99
readonly NUMBER='[0-9][-0-9.e]*'

# runs STATUS CMD...: CMD exits with STATUS. Its output is left in $SAID.
runs() {
	local status=0

	SAID=$("${@:2}" 2>&1) || status=$?
	expect_eq "the status of '${*:2}', which said '$SAID'" "$status" "$1"
}

# said REGEX...: $SAID has a match for each.
said() {
	local pattern

	for pattern; do
		expect_match "the output" "$SAID" "$pattern"
	done
}

# never_said REGEX
never_said() {
	[[ ! $SAID =~ $1 ]] || fail "'$1' matches in: $SAID"
}

# fits: $SAID fits a terminal.
fits() {
	never_said $'[^\n]{81}'
}

# shows REGEX ARGUMENT...: succeed if `rdsctl status --json` has a match, and leave it in $SAID.
shows() {
	SAID=$(rdsctl status --json "${@:2}") || (($? == 1))
	[[ $SAID =~ $1 ]]
}

# comes_to_show REGEX ARGUMENT...
comes_to_show() {
	wait_for 60 "the status to match '$1'" shows "$@" || fail "$SAID"
}

# has KEY=REGEX...: the JSON in $SAID has each key with such a value. N stands for any number.
has() {
	local pair value

	for pair; do
		value=${pair#*=}
		said "\"${pair%%=*}\":(${value/#N/$NUMBER})[,}]"
	done
}

# want FROM TO: keep a ping queued for TO, so that it is dialled until the case ends.
want() {
	rdsctl ping --count 1 --timeout 300 --source "$1" "$2" &>/dev/null &
}

# fails_with PEER REASON WORDS: both forms of the status give that reason.
fails_with() {
	comes_to_show "\"last_error\":\\{\"reason\":\"$2\"" "$1"
	has 'state="(waiting|connecting)"' 'failed_attempts=[1-9][0-9]*' seconds_ago=N \
		state_seconds=N round_trip_seconds=null frame_bytes=null
	said "\"(next_attempt|give_up)_seconds\":$NUMBER"
	runs 1 rdsctl status "$1"
	said "$1 from [^ ]*: DOWN for [0-9]" "last error +$3" 'attempts +(next in|connecting)'
	fits
}
