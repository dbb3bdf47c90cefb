#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# clean-root.sh STAGE ARG...: one stage of making a clean root. Runs in that root.
#
# A change to this file makes the roots again, and with them the kernels' Rust metadata.
set -euo pipefail
export DEBIAN_FRONTEND=noninteractive

apt() {
	apt-get --yes --no-install-recommends -o Dpkg::Use-Pty=0 -o APT::Sandbox::User=root "$@"
}

# common DEPENDENCIES
common() {
	# Every depmod unpacks every module, so leave out those of hardware that no guest has.
	{
		printf 'path-exclude=/usr/lib/modules/*/kernel/%s/*.ko*\n' drivers sound fs
		printf 'path-include=/usr/lib/modules/*/kernel/%s*\n' fs/{9p,netfs,configfs} \
			drivers/{infiniband/{core,sw},virtio,char/virtio,net/{virtio,net_failover},dma-buf}
	} >/etc/dpkg/dpkg.cfg.d/lab
	# Packages that a test installs are kept in /var/cache/lab. The rest are mount points.
	mkdir -p /var/cache/lab /lab /mnt/{share,modules}
	apt update
	apt satisfy "$1"
	apt clean
}

# install_kernel DEPENDENCIES PACKAGE=VERSION...
install_kernel() {
	apt update
	apt satisfy "$1"
	apt install "${@:2}"
	depmod "$(basename /usr/lib/modules/*)"
}

# for_dkms DEPENDENCIES SOURCE=VERSION PACKAGE=VERSION...
for_dkms() {
	local old

	install_kernel "$1" "${@:3}"
	cd /var/cache/lab
	apt download "$2" "${@: -1}"
	# Debian's own kernel, which has no Rust.
	old=$(apt-cache depends linux-headers-amd64 | sed -n 's/.*Depends: linux-headers-\(.*\)-amd64$/\1/p')
	mkdir without-rust
	env -C without-rust apt-get -o APT::Sandbox::User=root download \
		"linux-headers-$old"-{amd64,common} "linux-kbuild-$old"
}

# for_source DEPENDENCIES SOURCE=VERSION PACKAGE=VERSION...
for_source() {
	install_kernel "$@"
	mkdir /home/user
	echo user:x:1000:1000::/home/user:/bin/sh >>/etc/passwd
	echo user:x:1000: >>/etc/group
}

"$@"
# Whatever a test installs must need nothing more.
apt distclean
