"""The ring of plugins, in Python and in C, with default settings and start-up included. It needs make."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from aurora.cli import packages
from aurora.grid import running

ROOT = Path(__file__).resolve().parent.parent
# Events for about 4 s.
PACKAGES = {"Python": ("TestSimPkg.ini", 1_500_000), "C": ("TestNative.ini", 60_000_000)}
UNITS = (8, 1000)


def rate(ini, units, events):
    ini.write_text(re.sub(r"WorkUnits = \d+", f"WorkUnits = {units}", ini.read_text()))
    package = packages.load(ini)
    running.run_with(package.needs, package.arguments | {"until": 2})
    result = running.run_with(package.needs, package.arguments | {"until": events / units})
    return f"{result.events / result.stats['seconds'] / 1e6:.2f}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for part in ("plugins", "simpkgs"):
            shutil.copytree(ROOT / part, Path(folder, part))
        subprocess.run(
            ["make", "-s", f"INCLUDE={ROOT}/aurora/include"], cwd=Path(folder, "plugins"), check=True
        )
        print(f"| Million events/s | {' | '.join(f'{units:,} units' for units in UNITS)} |\n|---|---:|---:|")
        for name, (ini, events) in PACKAGES.items():
            rates = [rate(Path(folder, "simpkgs", ini), units, events) for units in UNITS]
            print(f"| {name} | {' | '.join(rates)} |", flush=True)
