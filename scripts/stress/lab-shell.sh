# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# lab-shell.sh 'CMD': what ssh is to a real peer, for the lab's second guest.

source selftests/lib/lib.sh
on_peer bash -c "exec $1"
