# SPDX-License-Identifier: GPL-2.0
"""virtme-run, with the lab's init, a cached root and a serial console. Runs in the root.

virtme-ng has no options for these. Without the first two the debug kernel takes minutes to
boot. Its virtio console allocates memory inside printk, which draws lockdep reports.
"""

import sys
from pathlib import Path

from virtme import mkinitramfs, resources, virtmods
from virtme.commands import run

# Nothing that a guest reads from its root changes while it runs.
PLAIN = "version=9p2000.L,trans=virtio,access=any"
CACHED = f"{PLAIN},cache=loose,msize=512000"

if __name__ == "__main__":
    resources.find_guest_tools = lambda: str(Path(__file__).parent / "guest")
    mkinitramfs._INIT = mkinitramfs._INIT.replace(PLAIN, CACHED)
    virtmods.MODALIASES.remove("fs-virtiofs")
    quote = run.quote_karg
    run.quote_karg = lambda word: "console=ttyS1" if word == "console=hvc0" else quote(word)
    sys.argv.insert(1, f"--kopt=rootflags={CACHED}")
    sys.exit(run.main())
