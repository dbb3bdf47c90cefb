#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The calls of a 32-bit process, which only the stock kernel takes.
#
# guest: --kernel stock --cpus 1

source selftests/lib/lib.sh

add_case ioctls_and_control_messages compat-calls 192.0.2.1

run_cases
