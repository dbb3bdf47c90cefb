#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The Debian packages, in a clean root. Every `hear` also checks that apt or dpkg succeeded.
#
# guest: none
# timeout: 2400

source "${BASH_SOURCE%/*}/../lib/install-lib.sh"

readonly METADATA=/var/cache/rds-ib-rs

install_packages() {
	cp "$debs"/*.deb "$root/srv/"
	hear sh -c 'apt-get install --yes --reinstall /srv/*.deb'
}

# install_kept PATTERN [OPTION]: install packages that came with the root.
install_kept() {
	# shellcheck disable=SC2016
	hear sh -c 'dpkg --install $2 /var/cache/lab/$1.deb' - "$1" "${2-}"
}

# The metadata is made in the first run, and again when its key changes. Later runs start as an
# upgrade of the module does.
recall_metadata() {
	mkdir -p "$root$METADATA"
	[[ ! -e $kept.whole ]] || cp -a "$kept/." "$root$METADATA"
}

keep_metadata() {
	[[ $(ls "$kept") != "$(ls "$root$METADATA")" || ! -e $kept.whole ]] || return 0
	rm -f "$kept.whole"
	find "$kept" -mindepth 1 -delete
	cp -a "$root$METADATA/." "$kept"
	touch "$kept.whole"
}

expect_module() {
	[[ -s $root/usr/lib/modules/$release/updates/dkms/rds_ib_rs.ko.xz ]] ||
		fail "no module: $said $(cat "$root"/var/lib/dkms/rds-ib-rs/*/build/make.log)"
	expect_unsaid "rds_ib_rs: "
}

# expect_refusal TEXT...: the package's installation says this, and so does the kernel's.
expect_refusal() {
	local texts=("$@" "Linux $release is installed without the module")

	install_packages
	expect_said "${texts[@]}"
	hear linux-run-hooks image postinst "$release" "/boot/vmlinuz-$release" -- configure
	expect_said "${texts[@]}"
}

test_install_boot_and_remove() {
	local name version

	new_root dkms
	inventory -true >"$CASE_TMP/before"
	read -r name version < <(dpkg-deb --show "$root"/var/cache/lab/linux-source-*.deb)
	install_packages
	expect_said "apt install $name=$version"
	expect_files /usr/share/man/{man7/rds_ib_rs.7,man8/rdsctl{,-ping}.8}.gz \
		/usr/share/{bash-completion/completions/rdsctl,zsh/vendor-completions/_rdsctl} \
		/usr/lib/systemd/system/rds-ib-rs-groups.service \
		/usr/include/rds_ib_rs.h /usr/share/fish/vendor_completions.d/rdsctl.fish
	expect_eq "what the packages tell modprobe" \
		"$(in_root dpkg --listfiles rds-ib-rs-dkms rdsctl | sed -nE '/modprobe\.d|modules-load/p')" ""

	# Doing as it says is enough.
	recall_metadata
	install_kept 'linux-source-*'
	expect_module
	keep_metadata
	boot from_packages "$release"

	hear apt-get purge --yes rds-ib-rs-dkms rdsctl 'linux-source-*'
	rm "$root"/srv/*.deb
	# DKMS keeps its key for other modules.
	inventory -true | grep -v '^/var/lib/dkms/mok\.' | diff "$CASE_TMP/before" -
}

test_uses_the_metadata_of_the_headers() {
	local headers tree find_tree

	new_root dkms
	headers=/usr/src/linux-headers-$release
	recall_metadata
	cp -a packaging "$root/srv/"
	install_kept 'linux-source-*'
	find_tree=(env METADATA_CACHE="$METADATA" /srv/packaging/kernel-tree.sh "$headers")
	tree=$(in_root "${find_tree[@]}")
	keep_metadata
	hear dpkg --purge "linux-source-${release%.*}"
	hear "${find_tree[@]}"
	expect_eq "the tree, once it is made and the source is gone" "$said" "$tree"

	in_root mv "$tree/rust" "$headers/"
	in_root mv "$tree/scripts/target.json" "$headers/scripts/"
	rm -r "${root:?}$METADATA"
	install_packages
	expect_module
	[[ ! -e $root$METADATA ]] || fail "it made metadata of its own"
}

test_kernel_without_rust() {
	new_root dkms
	install_packages
	# The headers alone, which ask for their image too.
	install_kept 'without-rust/*' --force-depends
	expect_said "lacks CONFIG_RUST" "apt install -t trixie-backports linux-image-amd64"
}

test_source_is_missing() {
	new_root dkms
	mkdir "$root$METADATA"
	expect_refusal "linux-source-${release%.*} is not installed"
	install_packages
	[[ -d $root$METADATA ]] || fail "an upgrade removed the metadata"
}

test_source_is_of_another_version() {
	local name

	new_root dkms
	name=linux-source-${release%.*}
	mkdir -p "$CASE_TMP"/other/{DEBIAN,usr/src}
	touch "$CASE_TMP/other/usr/src/$name.tar.xz"
	printf '%s\n' "Package: $name" "Version: 1-1" "Architecture: all" "Description: another" \
		"Maintainer: none <none@test.invalid>" >"$CASE_TMP/other/DEBIAN/control"
	dpkg-deb --build "$CASE_TMP/other" "$root/var/cache/lab/other.deb" >/dev/null
	install_kept other
	expect_refusal "$name is version 1-1, not " "apt install $name=${release%+*}-"
}

test_wrong_rustc() {
	new_root dkms
	printf '#!/bin/sh\necho rustc 1.1.1\n' >"$root/usr/bin/rustc"
	expect_refusal "wrong rustc" "this one:     rustc 1.1.1" "apt install 'rustc=1."
}

test_build_fails() {
	new_root dkms
	install -D /dev/null "$root/usr/src/linux-headers-$release/rust/libkernel.rmeta"
	expect_refusal "DKMS did not build it" "dkms autoinstall -k $release"
}

debs=$(mktemp -d)
trap 'rm -r "$debs"' EXIT
said=$(make deb OUT="$debs" 2>&1) || fail "make deb failed: $said"
# It sets a trap of its own.
(run_cases)
