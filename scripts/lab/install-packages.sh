#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# install-packages.sh PACKAGE...: runs in the root.
set -eu
export DEBIAN_FRONTEND=noninteractive

# The root runs no services.
printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
chmod +x /usr/sbin/policy-rc.d

install=(apt-get install --yes --no-install-recommends -o Dpkg::Use-Pty=0)

# Finish what an interrupted run began.
dpkg --configure --pending || true
"${install[@]}" --fix-broken

"${install[@]}" "$@"
apt-get clean
mkdir -p /lib/modules /mnt/share
