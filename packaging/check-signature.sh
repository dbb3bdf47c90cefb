#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# check-signature.sh KDIR MODULE [CERTIFICATE]: fail, and say what to do, if the kernel will refuse
# MODULE for its signature. CERTIFICATE is that of the key that signed it.
#
# A kernel that is not running is taken to boot as the running one did, with the same keys.
set -u

kdir=$1 module=$2 certificate=${3-}
# shellcheck source=packaging/lib.sh
source "$(dirname "$0")/lib.sh"

# Secure Boot shows as lockdown.
enforced() {
	enabled MODULE_SIG_FORCE || enabled LOCK_DOWN_KERNEL_FORCE_INTEGRITY ||
		enabled LOCK_DOWN_KERNEL_FORCE_CONFIDENTIALITY ||
		grep -qsx Y /sys/module/module/parameters/sig_enforce ||
		grep -qsE '\[(integrity|confidentiality)\]' /sys/kernel/security/lockdown
}

# The kernel describes a key by its subject and its identifier or, if it has none, its serial.
trusted() {
	local id

	id=$(openssl x509 -in "$certificate" -noout -ext subjectKeyIdentifier 2>/dev/null | sed 1d)
	[[ $id ]] || id=$(modinfo -F sig_key "$module")
	id=${id//[: ]/}
	[[ $id ]] && grep -qsi " asymmetri .*$id" /proc/keys
}

enforced || exit 0
if [[ ! $(modinfo -F signer "$module") ]]; then
	say "Linux $(kernel_release) will refuse the module, which is not signed" \
		"Sign it with a key that the kernel trusts: 'make install SIGN_KEY=FILE SIGN_CERT=FILE'," \
		"or mok_signing_key and mok_certificate in /etc/dkms/framework.conf. See rds_ib_rs(7)."
elif ! trusted; then
	say "Linux $(kernel_release) will refuse the module, as it does not trust the key that signed it" \
		"Under Secure Boot, enrol the key, then reboot and confirm at the console:" \
		"mokutil --import ${certificate@Q}" \
		"Otherwise sign with a key that the kernel trusts. See rds_ib_rs(7)."
else
	exit 0
fi
exit 1
