"""The Python packages that a run needs: whether this machine has them, and a cached copy if it has not."""

import contextlib
import hashlib
import importlib
import importlib.metadata
import shutil
import site
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from aurora import folders
from aurora.host import system
from aurora.model import platforms

MOST_REQUIREMENTS = 1000
# The worker itself runs on these, so an environment gets the same versions.
PINNED = ("cloudpickle", "llvmlite", "msgpack", "msgspec", "numba", "numpy", "psutil", "pyzmq")


def parse(given: Iterable[str]) -> list[str]:
    """Only names from the client's own index: no addresses, paths or options."""
    if not (texts := [given] if isinstance(given, str) else list(given)):
        return []
    from packaging.requirements import InvalidRequirement, Requirement

    if len(texts) > MOST_REQUIREMENTS:
        raise ValueError(f"a run has at most {MOST_REQUIREMENTS:,} requirements")
    parsed = []
    for text in map(str, texts):
        with contextlib.suppress(InvalidRequirement):
            if (found := Requirement(text)).url is None and not found.name.endswith((".whl", ".zip", ".gz")):
                parsed.append(str(found))
                continue
        raise ValueError(f"{text!r:.100} is not a package's name with an optional version, as in simpy>=4.1")
    return parsed


def missing(requirements: list[str]) -> list[str]:
    if not requirements:
        return []
    from packaging.requirements import Requirement

    lacks = []
    for wanted in map(Requirement, requirements):
        if wanted.marker and not wanted.marker.evaluate():
            continue
        try:
            version = importlib.metadata.version(wanted.name)
        except importlib.metadata.PackageNotFoundError:
            lacks.append(str(wanted))
        else:
            if not wanted.specifier.contains(version, prereleases=True):
                lacks.append(f"{wanted} (it has {version})")
            for part in map(Requirement, (wanted.extras and importlib.metadata.requires(wanted.name)) or ()):
                if part.marker and any(part.marker.evaluate({"extra": extra}) for extra in wanted.extras):
                    lacks += missing([f"{part.name}{part.specifier}"])
    return lacks


def insist(requirements: list[str]) -> None:
    """For a run on the submitter's own machine."""
    if lacks := missing(requirements):
        raise ValueError(f"this Python lacks {', '.join(lacks)}; install that, or use a standing grid")


def provide(requirements: list[str], may_install: bool) -> None:
    """Make them importable, or raise ImportError."""
    if not (lacks := missing(requirements := parse(requirements))):
        return
    if not may_install:
        raise ImportError(f"it lacks {', '.join(lacks)}, and its owner has not set InstallRequirements")
    import filelock

    pins = [f"{name}=={importlib.metadata.version(name)}" for name in PINNED]
    words = repr((sorted(requirements), pins, system.PYTHON, platforms.detected()))
    folder = folders.cache("environments") / hashlib.sha256(words.encode()).hexdigest()[:32]
    with filelock.FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            _build(folder, requirements, pins)
    sys.path.insert(0, str(folder))
    site.addsitedir(str(folder))
    importlib.invalidate_caches()


def _build(folder: Path, requirements: list[str], pins: list[str]) -> None:
    draft = folder.with_suffix(".partial")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    (draft / "pins.txt").write_text("\n".join(pins))
    options = ["--quiet", "--no-input", "--disable-pip-version-check", "--no-warn-conflicts"]
    options += ["-c", "pins.txt", "--target", "site"]
    pip = subprocess.run(
        [sys.executable, "-m", "pip", "install", *options, *requirements],
        cwd=draft,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        **system.bound_to_parent(),
    )
    if not pip.returncode:
        (draft / "site").rename(folder)
    shutil.rmtree(draft, ignore_errors=True)
    if pip.returncode:
        errors = [line for line in pip.stderr.splitlines() if line.upper().startswith("ERROR")]
        raise ImportError(f"pip failed: {' '.join(errors) or pip.stderr[-400:]}")
