"""What the report says of the CPU."""

import os
import platform
import re
from pathlib import Path


def last_cache_bytes() -> int | None:
    sizes = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    return max((1024 * int(size.read_text().strip("K\n")) for size in sizes), default=None)


def cpu_field(name: str) -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(rf"^{name}\s*: (.*)", info.read_text() if info.exists() else "", re.MULTILINE)
    return found[1] if found else ""


def describe_machine() -> str:
    """A virtual machine's model name often omits the generation, which the numbers give."""
    cpu = cpu_field("model name") or platform.machine()
    if family := cpu_field("cpu family"):
        cpu += f" (family {family}, model {cpu_field('model')})"
    cache = f", {size / 2**20:.3g} MiB of last cache" if (size := last_cache_bytes()) else ""
    return f"{cpu}, {os.cpu_count()} logical cores{cache}"
