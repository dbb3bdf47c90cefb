#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The driver is unloaded, with a link in every state.
#
# That takes the stock kernel. Under lockdep, each socket of rxe or siw pins its module.
#
# guest: --hooks --kernel stock
# timeout: 600

source "${BASH_SOURCE%/*}/../lib/removal-lib.sh"

add_case driver_unload removal driver
add_case driver_unload_then_ours race driver removal
add_case ours_then_driver_unload race driver unload

run_cases
