# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# memory.sh PAIRS: in a guest, print the KiB of a peer that is down, and of one end of a link.

set -eu
printf 'address add 192.0.2.%s/24 dev eth0\n' {100..119} | ip -batch -
rds-selftest --weigh "$1"
