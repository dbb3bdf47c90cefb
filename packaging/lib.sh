# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What the scripts here need to know of a kernel tree. Each sets $kdir first.

# shellcheck disable=SC2154

PACKAGING=$(realpath "$(dirname "${BASH_SOURCE[0]}")")
# Home of modinfo and depmod, which a user's PATH may lack.
PATH+=:/usr/sbin:/sbin

# say LINE [ADVICE]...
say() {
	echo "rds_ib_rs: $1" >&2
	(($# == 1)) || printf '  %s\n' "${@:2}" >&2
}

# config NAME: print the value of CONFIG_NAME.
config() {
	grep -hs "^CONFIG_$1=" "$kdir/.config" "$kdir/include/config/auto.conf" |
		sed -n '1 { s/^[^=]*=//; s/^"\(.*\)"$/\1/; p }' || true
}

enabled() {
	[[ $(config "$1") == [ym] ]]
}

kernel_release() {
	sed -n 's/^#define UTS_RELEASE "\(.*\)"/\1/p' "$kdir/include/generated/utsrelease.h"
}

# Print the version of the package, if the tree is one of Debian's linux-headers-*.
debian_version() {
	[[ -e $kdir/.kernelvariables && -e $kdir/include/generated/package.h ]] || return 0
	sed -n 's/^#define LINUX_PACKAGE_ID " Debian \(.*\)"/\1/p' "$kdir/include/generated/package.h"
}

source_package() {
	echo "linux-source-$(kernel_release | grep -oE '^[0-9]+\.[0-9]+')"
}

# Print $RUSTC; or else the rustc that built the kernel, even if rustup's comes first in PATH.
kernel_rustc() {
	local candidate

	for candidate in ${RUSTC:+"$RUSTC"} rustc /usr/bin/rustc; do
		if [[ ${RUSTC-} || $("$candidate" --version 2>/dev/null) == "$(config RUSTC_VERSION_TEXT)" ]]
		then
			echo "$candidate"
			return
		fi
	done
	echo rustc
}

has_metadata() {
	[[ -e $1/rust/libkernel.rmeta ]]
}

# Print where the metadata that is made for this kernel belongs. The name changes with all that
# goes into it, and not with the module's version.
metadata_dir() {
	local cache=${METADATA_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/rds_ib_rs/metadata} key

	key=$(cat "$kdir"/{.config,Module.symvers} "$PACKAGING/make-metadata.sh" - \
		<<<"$(realpath "$kdir") $(debian_version)" | sha256sum)
	realpath --canonicalize-missing "$cache/$(kernel_release)-${key::12}"
}
