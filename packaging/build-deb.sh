#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# build-deb.sh DIR: build the Debian packages, and put them in DIR.
# build-deb.sh -: the same, with this machine's tools only, as a tar stream on standard output.
set -euo pipefail

checkout=$(realpath "$(dirname "$0")/..")

# dpkg-buildpackage writes in the source tree and beside it, so it gets a copy.
build() {
	scratch=$(mktemp -d)
	trap 'rm -rf "$scratch"' EXIT
	mkdir "$scratch/source"
	tar -c -C "$checkout" --exclude={.git,target,./dist,'*.o','*.ko'} --exclude-caches-all . |
		tar -x -C "$scratch/source" --no-same-owner
	env -C "$scratch/source" -u MAKEFLAGS -u MAKELEVEL -u DESTDIR \
		dpkg-buildpackage --build=binary --no-sign >&2
	cd "$scratch"
	tar -c -- *.deb
}

stream() {
	if env -C "$checkout" dpkg-checkbuilddeps >&2; then
		build
	else
		echo "rds_ib_rs: this machine lacks what debian/control asks for; using the lab's root" >&2
		"$checkout/scripts/in-root" packaging/build-deb.sh -
	fi
}

if [[ $1 == - ]]; then
	build
else
	mkdir -p -- "$1"
	stream | tar -xv -C "$1" --no-same-owner --touch | while read -r name; do echo "$1/$name"; done
fi
