"""Turning what went wrong in a handler into one error that reads the same in every mode."""

import ctypes
import linecache
import traceback
from typing import Any

import msgspec

from aurora.kernel.layout import MOST_GENERATIONS, Rule
from aurora.model.errors import CannotTravel, ModelError
from aurora.model.reach import is_local_file, is_ours

_LONGEST_TEXT = 20_000

_WORDING = {
    Rule.UNKNOWN_RECEIVER: "it sent to LP {culprit}, but the model has only {wanted:.0f} LPs",
    Rule.NO_LINK: "it sent to LP {culprit}, to which it has no link",
    Rule.SHORT_DELAY: "it sent to LP {culprit} with delay {given}, below the lookahead of {wanted}",
    Rule.EARLY_TIME: "it sent to LP {culprit} for time {given}, but now + lookahead is {wanted}",
    Rule.WIDE_PRIORITY: "a priority must fit in 32 bits, and {culprit} does not",
    Rule.SEND_AT_FINISH: "it sent to LP {culprit} in on_finish or app_uninitialize, when the run is over",
    Rule.ENDLESS_INSTANT: f"time has stood still for a chain of {MOST_GENERATIONS:,} zero-delay events, "
    "the last from LP {given:.0f} through this one to LP {culprit}",
    Rule.FOREIGN_HANDLE: "it cancelled {culprit}, which is not the handle of a send to itself",
    Rule.NOT_FINITE: "a finite number is needed, not {given}",
    Rule.EMPTY_RANGE: "there is nothing to draw from {given:.0f} up to {wanted:.0f}",
    Rule.BAD_BOUNDS: "uniform() needs finite low <= high, not {given} and {wanted}",
    Rule.BAD_SCALE: "a scale must be finite and 0 or more, not {given}",
    Rule.BAD_TRIANGLE: "triangular() needs left <= mode <= right and left < right ({given}, {wanted})",
    Rule.BAD_SHAPE: "gamma() needs a finite shape and scale of 0 or more, not {given} and {wanted}",
    Rule.BAD_RATE: "poisson() needs a mean from 0 to 1e18, not {given}",
    Rule.BAD_TRIALS: "binomial() needs n >= 0 and 0 <= p <= 1, not {culprit} and {given}",
    Rule.BAD_WEIGHTS: "choice() needs one finite weight of 0 or more for each of its {culprit} items, "
    "not all of them 0 (it got {given:.0f})",
    Rule.NO_MESSAGE: "there is no message to take; ask get_next_message_timestamp() first",
    Rule.OUTSIDE_WINDOW: "set_sim_time({given}) is outside the window, which holds only time {wanted}; "
    "report a later event of its own with set_next_event_time, and wait for that window",
    Rule.PAST_EVENT: "set_next_event_time({given}) needs a time that is not before now, {wanted}",
    Rule.NEGATIVE_COUNT: "a count must be 0 or more, not {culprit}",
    Rule.MESSAGE_LEFT: "app_run keeps returning without taking the message from unit {culprit}; "
    "call get_next_message()",
}


class BrokenRule(ValueError):
    """Raised inside a plain handler, at the call that broke the rule."""


def take_broken_rule(kernel: Any) -> BrokenRule:
    rule, kernel.rule = Rule(kernel.rule), Rule.KEPT
    if rule is Rule.GAVE_UP:
        return BrokenRule(ctypes.string_at(kernel.culprit).decode(errors="replace"))
    wording = _WORDING[rule]
    if rule is Rule.SHORT_DELAY and not kernel.given >= 0:
        wording = "it sent to LP {culprit} with delay {given}, but a delay must be 0 or more"
    return BrokenRule(wording.format(culprit=kernel.culprit, given=kernel.given, wanted=kernel.wanted))


class Fault(msgspec.Struct):
    """A ModelError in a form that can travel."""

    reason: str
    lp: int | None = None
    lp_class: str | None = None
    time: float | None = None
    file: str | None = None
    line: int | None = None
    details: str = ""
    is_from_travel: bool = False

    def error(self) -> ModelError:
        message = self.reason
        if self.lp is not None:
            message = f"{self.lp_class} (LP {self.lp}) failed at time {self.time!r}: {message}"
        if self.file and self.line:
            source = linecache.getline(self.file, self.line).strip()
            message += f'\n  File "{self.file}", line {self.line}\n    {source}'.rstrip()
        error = (CannotTravel if self.is_from_travel else ModelError)(
            message, lp=self.lp, lp_class=self.lp_class, time=self.time, file=self.file, line=self.line
        )
        if self.details:
            error.add_note(self.details)
        return error


class Failed(Exception):
    """Carries a fault out of the code that found it, which may not know the LP or the time."""

    def __init__(self, fault: Fault) -> None:
        self.fault = fault


def diagnose(error: BaseException) -> Fault:
    """Describe an exception, and find the modeller's own line in its traceback."""
    if isinstance(error, Failed):
        return error.fault
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not is_ours(frame.filename)]
    own = [frame for frame in frames if frame.filename == frames[0].filename or is_local_file(frame.filename)]
    reason = "".join(traceback.format_exception_only(error)).strip()
    fault = Fault(clip(str(error) if isinstance(error, BrokenRule) else reason))
    if own:
        fault.file, fault.line = own[-1].filename, own[-1].lineno
    if len(frames) > 1:
        fault.details = clip("".join(["Called as follows:\n", *traceback.format_list(frames)]).rstrip())
    return fault


def clip(text: str) -> str:
    return text[:_LONGEST_TEXT].encode(errors="backslashreplace").decode()
