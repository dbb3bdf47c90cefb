# SPDX-License-Identifier: GPL-2.0
"""virtme-run, with the lab's init and a cached root. Runs in the root.

virtme-ng has an option for neither, and without them the debug kernel takes minutes to boot.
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
    sys.argv.insert(1, f"--kopt=rootflags={CACHED}")
    sys.exit(run.main())
