# SPDX-License-Identifier: GPL-2.0
"""What the soak is made of."""

import zlib
from dataclasses import dataclass
from typing import NamedTuple

from lab import root, tools
from lab.cache import CHECKOUT, checkout_dir, inside

# The least that a whole soak adds up to.
GOALS = {"removals": 1000, "unloads": 200, "seeds": 1_000_000}

_SIMULATIONS = 4


class Kind(NamedTuple):
    script: str
    driver: str
    # One guest with that netdev, or "peer" for two guests.
    wiring: str
    cpus: int
    cycles: int
    shards: int
    kernel: str = "debug"
    # The profile of the adapter model, if the device follows one.
    model: str | None = None


# Every shard draws from all the means and disturbances that its wiring allows. Under emulation
# rxe, a second guest and a second CPU each double the cost, so siw on one CPU supplies the numbers.
_KINDS = (
    Kind("hotplug", "rxe", "peer", 1, 12, 1),
    Kind("hotplug", "siw", "dummy", 1, 120, 3),
    Kind("hotplug", "siw", "nic", 1, 120, 3),
    Kind("unload", "siw", "nic", 1, 85, 1),
    Kind("hotplug", "siw", "peer", 1, 16, 1),
    Kind("unload", "rxe", "peer", 1, 6, 1),
    Kind("hotplug", "rxe", "dummy", 1, 40, 1),
    Kind("unload", "siw", "dummy", 1, 85, 1),
    Kind("hotplug", "rxe", "nic", 2, 14, 1),
    Kind("unload", "rxe", "dummy", 1, 12, 1),
    Kind("unload", "siw", "nic", 2, 12, 1),
    Kind("hotplug", "siw", "dummy", 2, 50, 1),
    Kind("hotplug", "rxe", "dummy", 1, 50, 2, model="strict"),
    # Beyond the goals: only a kernel without lockdep lets a driver be unloaded while in use.
    Kind("hotplug", "rxe", "dummy", 2, 20, 1, kernel="stock"),
    Kind("unload", "rxe", "dummy", 2, 16, 1, kernel="stock"),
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


def _stress(kind: Kind, index: int) -> Shard:
    stock = kind.kernel == "stock"
    variant = "stock" if stock else kind.model or kind.wiring + "-smp" * (kind.cpus > 1)
    name = f"{kind.script}-{kind.driver}-{variant}-{index + 1}"
    options = {
        "kernel": kind.kernel,
        "rdma": kind.driver,
        "guests": 2 if kind.wiring == "peer" else 1,
        "netdev": "dummy" if kind.wiring == "dummy" else "nic",
        "cpus": kind.cpus,
        "means": _means(kind),
        "count": kind.cycles,
        "seed": zlib.crc32(name.encode()) % 1_000_000,
    }
    if kind.model:
        options["model"] = kind.model
    if kind.script == "hotplug":
        # An unload has to open and close them all in each cycle.
        options["sockets"] = 16
    command = [str(CHECKOUT / f"scripts/stress-{kind.script}"), "--json"]
    command += [f"--{key}={value}" for key, value in options.items()]
    return Shard(name, command, kind.cycles, is_extra=stock)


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
