"""Keeps a run's chronicle, within a fixed size. No result depends on it, so it is saved only now and then."""

import functools
import math

from aurora.protocol.chronicles import Chronicle, Kind, Line, Sample, Stint
from aurora.services.ledger import Entry
from aurora.services.roster import Slot
from aurora.services.term import Term

MOST_SAMPLES, MOST_STINTS = 240, 4000
# Of the grid's lines and of the model's, each.
MOST_LINES, LONGEST_LINE = 200, 500
SAMPLE_SECONDS, SAVE_SECONDS = 1.0, 3.0
RATE_SAMPLES = 10


class Chronicler:
    def __init__(self, term: Term, entry: Entry) -> None:
        self._term, self._entry = term, entry
        self._open: dict[Slot, Stint] = {}
        self._recent: list[Sample] = []
        self._saved_at, self._is_changed = -math.inf, False

    @functools.cached_property
    def chronicle(self) -> Chronicle:
        return self._term.ledger.chronicle(self._entry)

    def take_over(self) -> None:
        for stint in (stint for stint in self.chronicle.stints if stint.ending == "open"):
            stint.ending = "failover"
        self.note(f"A master proxy has taken over, in term {self._term.number}", "failover")

    def note(self, text: str, kind: Kind = "grid", speaker: str = "") -> None:
        lines = self.chronicle.lines
        for part in text.splitlines()[-MOST_LINES:]:
            lines.append(
                Line(
                    lines[-1].number + 1 if lines else 1, self._term.date, kind, speaker + part[:LONGEST_LINE]
                )
            )
        alike = [line.number for line in lines if (line.kind == "output") == (kind == "output")]
        dropped = set(alike[:-MOST_LINES])
        lines[:] = [line for line in lines if line.number not in dropped]
        self._is_changed = True

    def hold(self, slots: list[Slot]) -> None:
        now = self._term.date
        for slot in self._open.keys() - slots:
            stint = self._open.pop(slot)
            stint.end, stint.ending, self._is_changed = now, "returned", True
        for slot in (slot for slot in slots if slot not in self._open):
            self._open[slot] = Stint(slot.client.name, slot.assignment.slot, now, now)
            self.chronicle.stints.append(self._open[slot])
            del self.chronicle.stints[:-MOST_STINTS]

    def lose(self, slot: Slot, reason: str) -> None:
        if stint := self._open.pop(slot, None):
            stint.end, stint.ending = self._term.date, "lost"
        self.note(f"Lost the lease on {slot.name}: {reason}", "loss")

    def sample(self, gvt: float, events: int, is_last: bool = False) -> None:
        now, recent, samples = self._term.date, self._recent, self.chronicle.samples
        if recent and now - recent[-1].at < SAMPLE_SECONDS and not is_last:
            return
        sample = Sample(now, gvt, events)
        if self._open or is_last or not recent or recent[-1].events != events:
            # The whole run stays in view, ever more thinly.
            if (
                len(samples) > 2
                and samples[-1].at - samples[-2].at < (now - samples[0].at) * 2 / MOST_SAMPLES
            ):
                samples.pop()
            samples.append(sample)
            samples[:] = samples[::2] if len(samples) > MOST_SAMPLES else samples
            self._is_changed = True
        recent[:] = [*recent[-RATE_SAMPLES:], sample]
        for stint in self._open.values():
            stint.end = now
        if (
            self._is_changed
            and (is_last or now - self._saved_at > SAVE_SECONDS)
            and not self._entry.package.is_alone
        ):
            self._term.ledger.save_chronicle(self._entry, self.chronicle)
            self._saved_at, self._is_changed = now, False

    def pace(self, until: float) -> tuple[float, float | None]:
        """Events a second of late, and the seconds that are left at that pace."""
        if len(self._recent) < 2 or not self._open:
            return 0.0, None
        first, last = self._recent[0], self._recent[-1]
        seconds, advance = last.at - first.at, last.gvt - first.gvt
        left = (until - last.gvt) / advance * seconds if advance > 0 and until < math.inf else None
        return max(last.events - first.events, 0) / seconds, left
