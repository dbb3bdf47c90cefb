# SPDX-License-Identifier: GPL-2.0
"""What the soak is made of."""

import zlib
from dataclasses import dataclass
from typing import NamedTuple

from lab import root, tools
from lab.cache import CHECKOUT, checkout_dir, inside

# The least that a whole soak adds up to.
GOALS = {"removals": 1000, "failovers": 250, "unloads": 200, "seeds": 1_000_000}
SHORT_GOALS = {"removals": 250}

# Of each guest.
CPUS = 2

_SIMULATIONS = 4
# The time after which a shard starts no more cycles: in the whole soak, where that is a failure,
# and on the debug kernel in the short soak.
_SECONDS = 4 * 3600
_SHORT_SECONDS = 90


class Kind(NamedTuple):
    script: str
    driver: str
    # One guest with that netdev, or "peer" for two guests.
    wiring: str
    cycles: int
    shards: int
    kernel: str = "debug"
    # The profile of the adapter model, if the device follows one.
    model: str | None = None
    means: str | None = None
    # If it is set, a shard passes with the cycles that fit in this time.
    seconds: int | None = None
    # With two, each cycle is a failover.
    adapters: int = 1


# Every shard draws from all the means and disturbances that its wiring allows. Under emulation
# rxe and a second guest each double the cost, so siw in one guest supplies the numbers.
_KINDS = (
    Kind("hotplug", "rxe", "peer", 12, 1),
    Kind("hotplug", "siw", "dummy", 137, 3),
    Kind("hotplug", "siw", "nic", 120, 3),
    Kind("unload", "siw", "nic", 97, 1),
    Kind("hotplug", "siw", "peer", 16, 1),
    Kind("unload", "rxe", "peer", 6, 1),
    Kind("hotplug", "rxe", "dummy", 40, 1),
    Kind("unload", "siw", "dummy", 85, 1),
    Kind("hotplug", "rxe", "nic", 14, 1),
    Kind("unload", "rxe", "dummy", 12, 1),
    Kind("hotplug", "rxe", "dummy", 50, 2, model="strict"),
    Kind("hotplug", "siw", "nic", 170, 1, means="link", adapters=2),
    Kind("hotplug", "rxe", "nic", 50, 1, means="link", adapters=2),
    Kind("hotplug", "rxe", "peer", 30, 1, adapters=2),
    # Beyond the goals: only a kernel without lockdep lets a driver be unloaded while in use.
    Kind("hotplug", "rxe", "dummy", 20, 1, kernel="stock"),
    Kind("unload", "rxe", "dummy", 16, 1, kernel="stock"),
)


@dataclass(frozen=True)
class Shard:
    name: str
    command: list[str]
    # Cycles or seeds. A shard that does fewer has failed.
    size: int
    is_simulation: bool = False
    # It must pass, but adds nothing towards the goals.
    is_extra: bool = False
    is_stock: bool = False


def _simulation(index: int) -> Shard:
    size = GOALS["seeds"] // _SIMULATIONS
    # A target directory of its own, or this profile and the guests' would evict each other.
    env = {
        "CARGO_TARGET_DIR": inside(checkout_dir() / "target-soak"),
        "CARGO_PROFILE_RELEASE_OVERFLOW_CHECKS": "true",
    }
    cargo = ["cargo", "run", "--locked", "--release", f"--manifest-path={tools.MANIFEST}"]
    cargo += ["--package=proto-test", "--bin=rds-sim", "--"]
    command = root.command([*cargo, "--start", index * size, "--seeds", size], env=env)
    return Shard(f"sim-{index + 1}", command, size, is_simulation=True)


def _means(kind: Kind) -> str:
    if kind.kernel == "stock":
        return "driver"
    if kind.wiring == "dummy":
        return "link,netdev"
    # rxe can hang when a busy NIC is removed.
    return "link" if (kind.driver, kind.wiring) == ("rxe", "peer") else "link,pci"


def _stress(kind: Kind, index: int, is_short: bool = False) -> Shard:
    stock = kind.kernel == "stock"
    variant = "stock" if stock else kind.model or kind.wiring
    script = kind.script if kind.adapters == 1 else "failover"
    name = f"{script}-{kind.driver}-{variant}-{index + 1}"
    options = {
        "kernel": kind.kernel,
        "rdma": kind.driver,
        "guests": 2 if kind.wiring == "peer" else 1,
        "netdev": "dummy" if kind.wiring == "dummy" else "nic",
        "adapters": kind.adapters,
        "cpus": CPUS,
        "means": kind.means or _means(kind),
        "time": kind.seconds or _SECONDS,
        "count": kind.cycles,
        "seed": zlib.crc32(name.encode()) % 1_000_000,
    }
    if kind.model:
        options["model"] = kind.model
    if kind.script == "hotplug" and kind.adapters == 1 and not is_short:
        # An unload has to open and close them all in each cycle.
        options["sockets"] = 16
    command = [str(CHECKOUT / f"scripts/stress-{kind.script}"), "--json"]
    command += [f"--{key}={value}" for key, value in options.items()]
    size = 1 if kind.seconds else kind.cycles
    return Shard(name, command, size, is_extra=stock and not is_short, is_stock=stock)


def plan() -> list[Shard]:
    """One shard of each kind comes before any second, so that a fault shows early."""
    shards = [
        _stress(kind, index)
        for index in range(max(kind.shards for kind in _KINDS))
        for kind in _KINDS
        if index < kind.shards
    ]
    # The short ones go last, where they fill the gaps.
    return shards + [_simulation(index) for index in range(_SIMULATIONS)]


def short_plan(debug_removals: int) -> list[Shard]:
    """The debug kernel has a fixed time. The last shard makes up the rest of the goal."""
    goal = SHORT_GOALS["removals"]
    rest = max(1, goal - debug_removals)
    kinds = (
        Kind("hotplug", "siw", "dummy", goal // 2, 1, seconds=_SHORT_SECONDS),
        Kind("hotplug", "rxe", "dummy", goal // 2, 1, seconds=_SHORT_SECONDS),
        Kind("hotplug", "rxe", "dummy", rest, 1, kernel="stock", means="link,netdev,driver"),
    )
    return [_stress(kind, 0, is_short=True) for kind in kinds]
