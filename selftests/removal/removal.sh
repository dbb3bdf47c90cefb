#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The device is removed, or the module unloaded, or both, with a link in every state.
#
# guest: --hooks --cpus 1
# guest: --hooks --rdma siw --cpus 1
# timeout: 1200

source "${BASH_SOURCE%/*}/../lib/removal-lib.sh"

add_case unload unload_alone
add_case link_delete removal link
add_case link_delete_then_unload race link removal
add_case unload_then_link_delete race link unload
add_case netdev_delete removal netdev
add_case netdev_delete_then_unload race netdev removal
add_case pci_unplug removal pci
add_case unload_then_pci_unplug race pci unload

run_cases
