# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2034
#
# What tests against the C modules in a second guest have in common.
#
#   192.0.2.1, ours  <-- rxe -->  192.0.2.2, C

source "${BASH_SOURCE%/*}/traffic-lib.sh"

declare -rA ADDRESS=([us]=192.0.2.1 [c]=192.0.2.2) OTHER=([us]=c [c]=us)

# on SIDE CMD...
on() {
	if [[ $1 == c ]]; then on_peer "${@:2}"; else "${@:2}"; fi
}
