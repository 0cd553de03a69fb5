"""A package from the browser, given to the grid by the command that a terminal would use."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import BinaryIO

from aurora.host.addresses import BrokerAddress
from aurora.model.tasks import stays_inside

MOST_BYTES, MOST_FILES = 1 << 30, 10_000
PATIENCE_SECONDS = 1800
OPTIONS = ("id", "until", "seed", "workers")


def upload(
    broker: BrokerAddress, parent: Path, files: dict[str, BinaryIO], source: str, options: dict[str, str]
) -> str:
    """Returns what the command said. A process of its own keeps the package's code out of this one."""
    if source not in files:
        raise ValueError("choose a package's ini file or a Python file, with the files that it needs")
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        for name, content in files.items():
            if not stays_inside(name):
                raise ValueError(f"the file name {name!r} leads out of the package")
            (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                shutil.copyfileobj(content, file)
        if Path(source).name == "model.py" and not Path(source).parent.name:
            # Or else it would be named after the temporary folder.
            options["id"] = options.get("id") or "model"
        words = [f"--{name}={options[name]}" for name in OPTIONS if options.get(name)]
        command = [sys.executable, "-P", "-X", "utf8", "-m", "aurora", "upload", f"--grid={broker}"]
        try:
            done = subprocess.run(
                [*command, *words, "--", source],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=PATIENCE_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise ValueError(f"the package took over {PATIENCE_SECONDS} s to build and upload") from None
        said = (done.stderr if done.returncode else done.stdout).decode(errors="replace")[-20_000:]
        said = said.replace(os.path.join(os.path.realpath(folder), ""), "").strip()
    if done.returncode:
        raise ValueError(said or f"the upload ended with code {done.returncode}")
    return said
