#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# kernel-tree.sh KDIR: print the tree to build the module against. That is KDIR if it has the Rust
# metadata, and otherwise one in the cache, which is made if need be.
set -euo pipefail

kdir=$1
# shellcheck source=packaging/lib.sh
source "$(dirname "$0")/lib.sh"

# Remove unfinished trees, this kernel's stale ones, and those of kernels that are gone.
prune() {
	local old

	for old in "$cache"/*-????????????{,.new}; do
		[[ -e $old/.rds_ib_rs ]] || continue
		if [[ $old == *.new || $old == "${tree%-*}"-???????????? || ! -e $old/.config ]]; then
			rm -r "$old"
		fi
	done
}

make_tree() {
	local headers

	headers=$(realpath "$kdir")
	say "making the Rust metadata that the headers of $(kernel_release) lack" \
		"This takes a few minutes, once for each kernel. It is kept in $cache."
	mkdir "$tree.new"
	touch "$tree.new/.rds_ib_rs"
	env -C "$tree.new" "$PACKAGING/make-metadata.sh" "$headers" "/usr/src/$(source_package).tar.xz" \
		"$(kernel_rustc)" "${BINDGEN:-bindgen}" "${JOBS:-$(nproc)}" >&2
	mv "$tree.new" "$tree"
}

"$PACKAGING/check-kdir.sh" "$kdir"
if has_metadata "$kdir"; then
	echo "$kdir"
	exit
fi

tree=$(metadata_dir)
cache=${tree%/*}
if ! has_metadata "$tree"; then
	mkdir -p "$cache"
	exec {lock}<"$cache"
	flock "$lock"
	if ! has_metadata "$tree"; then
		prune
		make_tree
	fi
fi
echo "$tree"
