#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# check-kdir.sh KDIR: say what keeps the module from being built against KDIR.
set -u

kdir=$1
status=0

missing() {
	echo "rds_ib_rs: $*" >&2
	status=1
}

enabled() {
	grep -qs "^$1=[ym]" "$kdir/.config" "$kdir/include/config/auto.conf"
}

if [[ ! -e $kdir/Makefile || (! -e $kdir/.config && ! -e $kdir/include/config/auto.conf) ]]; then
	missing "$kdir is not a configured kernel tree: name one with KDIR=DIR," \
		"or let 'make demo' fetch one"
	exit 1
fi

for option in CONFIG_MODULES CONFIG_RUST CONFIG_INFINIBAND CONFIG_INFINIBAND_ADDR_TRANS; do
	enabled "$option" || missing "the kernel in $kdir lacks $option"
done
if enabled CONFIG_RUST && [[ ! -e $kdir/rust/libkernel.rmeta ]]; then
	missing "$kdir lacks the Rust metadata (rust/libkernel.rmeta), as packaged headers often" \
		"do: use a tree in which the kernel was built, or 'make modules_prepare' was run"
fi
for tool in "${RUSTC:-rustc}" "${BINDGEN:-bindgen}"; do
	command -v "$tool" >/dev/null || missing "$tool is not installed"
done
exit "$status"
