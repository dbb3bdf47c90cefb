#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# check-kdir.sh KDIR: say what keeps the module from being built against KDIR, and what to do.
set -u

kdir=$1
status=0
# shellcheck source=packaging/lib.sh
source "$(dirname "$0")/lib.sh"

refuse() {
	say "$@"
	status=1
}

# Print Debian's name for the architecture of the tree, which need not be this machine's.
architecture() {
	if enabled ARM64; then
		echo arm64
	elif enabled X86_64; then
		echo amd64
	else
		dpkg --print-architecture 2>/dev/null || echo ARCH
	fi
}

check_options() {
	local option

	for option in MODULES RUST INFINIBAND INFINIBAND_ADDR_TRANS; do
		enabled "$option" || refuse "the kernel in $kdir lacks CONFIG_$option"
	done
	((status == 0)) || say "it needs Linux 7.2 or 7.3 with Rust and RDMA. Debian 13 has that in its backports:" \
		"apt install -t trixie-backports linux-image-$(architecture) linux-headers-$(architecture)"
}

check_tools() {
	local bindgen=${BINDGEN:-bindgen} wanted found

	wanted=$(config RUSTC_VERSION_TEXT)
	if ! command -v "$rustc" >/dev/null; then
		refuse "$rustc is not installed" "apt install rustc"
	elif found=$("$rustc" --version 2>&1); [[ $wanted && $found != "$wanted" ]]; then
		refuse "wrong rustc: a module must be built with the very compiler that built its kernel" \
			"the kernel's: $wanted" \
			"this one:     $found" \
			"Name the right one with 'make RUSTC=PATH', or install it. On Debian:" \
			"apt install$(printf " '%s=$rust_version*'" rustc libstd-rust-dev rust-src)"
	fi
	command -v "$bindgen" >/dev/null || refuse "$bindgen is not installed" "apt install bindgen"
}

check_kernel_source() {
	local package version state installed

	package=$(source_package)
	version=$(debian_version)
	read -r state installed < <(dpkg-query -Wf '${db:Status-Status} ${Version}' "$package" 2>/dev/null)
	if [[ ! -e /usr/src/$package.tar.xz || $state != @(unpacked|half-configured|installed) ]]; then
		installed="is not installed"
	elif [[ $installed != "$version" ]]; then
		installed="is version $installed, not $version"
	else
		return
	fi
	refuse "$package $installed" \
		"The headers of $(kernel_release) lack the Rust metadata, which is made from that source:" \
		"apt install $package=$version"
}

check_rust_source() {
	local library

	library=$(realpath -qe "${RUST_LIB_SRC:-$("$rustc" --print sysroot)/lib/rustlib/src/rust/library}")
	# Debian lets rust-src differ in version from rustc, and puts the version in the path.
	if [[ ! $library || ($library == /usr/src/rustc-* && $library != "/usr/src/rustc-$rust_version/"*) ]]
	then
		refuse "the source of Rust $rust_version, which the kernel's metadata needs, is not installed" \
			"apt install 'rust-src=$rust_version*'"
	fi
}

if [[ ! -e $kdir/Makefile || (! -e $kdir/.config && ! -e $kdir/include/config/auto.conf) ]]; then
	say "$kdir is not a configured kernel tree" \
		"Install the kernel's headers (apt install linux-headers-\$(uname -r)), name a tree" \
		"with KDIR=DIR, or let 'make demo' fetch one."
	exit 1
fi

check_options
enabled RUST || exit 1
rustc=$(kernel_rustc)
read -r _ rust_version _ < <(config RUSTC_VERSION_TEXT)
check_tools
if has_metadata "$kdir"; then
	:
elif [[ ! $(debian_version) ]]; then
	refuse "$kdir lacks the Rust metadata (rust/libkernel.rmeta)" \
		"It is made here only for Debian's own headers. Use a tree in which the kernel was" \
		"built, or 'make modules_prepare' was run."
elif ! has_metadata "$(metadata_dir)"; then
	((status)) || check_rust_source
	check_kernel_source
fi
exit "$status"
