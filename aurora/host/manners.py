"""When a client is to leave its machine to the owner."""

import contextlib
import math
import re
import time
from collections import deque
from datetime import datetime
from pathlib import PureWindowsPath
from typing import NamedTuple

import psutil

from aurora.host.hours import Hours
from aurora.protocol.runs import MIB

LOOK_SECONDS, SEARCH_SECONDS = 1.0, 10.0
# The owner's load must last for this many looks, and then stay away for this long.
BUSY_LOOKS, CALM_SECONDS = 2, 15.0
SPARE_SHARE, MOST_SPARE_BYTES = 0.1, 2048 * MIB
# With less than this share of the memory in the owner's hands, a shortage is the model's own doing.
OWNERS_SHARE = 0.25
_PROGRAM = re.compile(r"(a2(broker|proxy|statesrv|msgsrv|client)|aurora(\.cli\.client)?)(\.exe)?")


def is_aurora(words: list[str]) -> bool:
    """Whether a command line runs one of Aurora's programs, and does not just mention one."""
    names = [PureWindowsPath(word).name for word in words[:4] if not word.startswith("-")]
    names = names[1:] if names and names[0].lower().startswith("python") else names
    return bool(names and _PROGRAM.fullmatch(names[0]))


class Reading(NamedTuple):
    # The shares of all cores and of the memory that others than Aurora are using.
    load: float
    memory: float
    is_short_of_memory: bool
    is_on_battery: bool


class Gauge:
    """Aurora's own programs are not the owner, even those that this one did not start."""

    def __init__(self) -> None:
        self._ours = 0.0
        self._programs, self._searched_at = list[psutil.Process](), -math.inf
        self._busy, self._read_at = 0.0, -math.inf

    def _our_processes(self, now: float) -> set[psutil.Process]:
        if now - self._searched_at > SEARCH_SECONDS:
            found = psutil.process_iter(["cmdline"])
            self._programs = [each for each in found if is_aurora(each.info["cmdline"] or [])]
            self._searched_at = now
        family = set()
        for program in {psutil.Process(), *self._programs}:
            with contextlib.suppress(psutil.Error):
                family |= {program, *program.children(recursive=True)}
        return family

    def read(self, now: float) -> Reading:
        ours, our_bytes, times = 0.0, 0, psutil.cpu_times()
        for process in self._our_processes(now):
            with contextlib.suppress(psutil.Error):
                # With its dead children's time, so that the total carries on when one ends.
                ours += sum(process.cpu_times()[:4])
                our_bytes += process.memory_info().rss
        busy = times.user + times.system + getattr(times, "nice", 0.0)
        our_seconds = max(ours - self._ours, 0.0)
        load = (busy - self._busy - our_seconds) / (now - self._read_at) / (psutil.cpu_count() or 1)
        self._ours, self._busy, self._read_at = ours, busy, now
        memory, battery = psutil.virtual_memory(), getattr(psutil, "sensors_battery", lambda: None)()
        return Reading(
            load,
            (memory.total - memory.available - our_bytes) / memory.total,
            memory.available < min(SPARE_SHARE * memory.total, MOST_SPARE_BYTES),
            battery is not None and battery.power_plugged is False,
        )


class Manners:
    def __init__(self, hours: Hours, is_dedicated: bool, most_load: float, may_use_battery: bool) -> None:
        self.is_dedicated, self.gauge = is_dedicated, Gauge()
        self._hours, self._most_load, self._may_use_battery = hours, most_load, may_use_battery
        self._loads = deque([0.0] * BUSY_LOOKS, BUSY_LOOKS)
        self._reason: str | None = None
        self._looked_at = self._calm_at = -math.inf

    def excuse(self) -> str | None:
        """Why it should do no work at present, if it should not. Cheap enough to ask often."""
        if not self._hours.allow(datetime.now()):
            return "it is outside its Hours"
        now = time.monotonic()
        if not self.is_dedicated and now - self._looked_at >= LOOK_SECONDS:
            self._looked_at = now
            if reason := self._judge(self.gauge.read(now)):
                self._reason, self._calm_at = reason, now + CALM_SECONDS
        return self._reason if now < self._calm_at else None

    def _judge(self, reading: Reading) -> str | None:
        self._loads.append(reading.load)
        if reading.is_on_battery and not self._may_use_battery:
            return "its machine is on battery"
        if reading.is_short_of_memory and reading.memory > OWNERS_SHARE:
            return "its machine is short of memory"
        return "its owner is using the processor" if min(self._loads) > self._most_load else None
