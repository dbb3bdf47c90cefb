#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Short messages that share buffers arrive whole, and KASAN sees no access beyond their lives.
#
# guest: --cpus 1

source "${BASH_SOURCE%/*}/../lib/lib.sh"

for name in one_stream mixed_streams fault_in_a_stream; do
	add_case "$name" rds-selftest --staged "$name"
done

run_cases
