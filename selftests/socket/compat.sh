#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The calls of a 32-bit process, which only the stock kernel takes.
#
# guest: --kernel stock --cpus 1

source "${BASH_SOURCE%/*}/../lib/lib.sh"

[[ $HOSTTYPE == x86_64 ]] || skip_all "it needs x86-64"
add_case ioctls_and_control_messages compat-calls 192.0.2.1

run_cases
