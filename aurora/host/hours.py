"""The hours of the week in which a client may work."""

import itertools
import re
from datetime import datetime

DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
DAY, WEEK = 24 * 60, 7 * 24 * 60
_TO = r"\s*(?:-|\u2013|\bto\b)\s*"
_TIME = r"(\d\d?)(?:[:.]([0-5]\d))?\s*([ap]m)?"
_SPAN = re.compile(rf"(?:([a-z]+)(?:{_TO}([a-z]+))?)?\s*(?:{_TIME}{_TO}{_TIME})?")


def _day(name: str) -> int:
    (number,) = (number for number, day in enumerate(DAYS) if len(name) > 1 and day.startswith(name))
    return number


def _minute(hour: str, minute: str | None, half: str | None) -> int:
    found = 60 * (int(hour) % 12 + 12 * (half == "pm") if half else int(hour)) + int(minute or 0)
    if found > DAY or (half and not 1 <= int(hour) <= 12):
        raise ValueError
    return found


class Hours:
    """Each item is days, times or both. Times that pass midnight end on the next day. No items allow all."""

    def __init__(self, items: list[str]) -> None:
        # The minute of the week at which each span begins, and its length.
        self._spans: list[tuple[int, int]] = []
        for item, following in itertools.pairwise(each.strip() for each in items):
            if item.isalpha() and re.match(r"[a-zA-Z]+\s*\d", following):
                raise ValueError(
                    f"does not say whether {item} has the times of {following!r}; repeat them, or add 0-24"
                )
        for item in items:
            try:
                if not (found := _SPAN.fullmatch(item.strip().lower())):
                    raise ValueError
                self._add(*found.groups())
            except ValueError:
                raise ValueError(
                    f"has {item!r}; write days, times or both, as in 18:00-08:00, Sat-Sun"
                ) from None

    def _add(self, first: str | None, last: str | None, *times: str) -> None:
        start, count = (_day(first), (_day(last or first) - _day(first)) % 7 + 1) if first else (0, 7)
        if bool(times[2]) != bool(times[5]):
            raise ValueError
        begin, end = (_minute(*times[:3]), _minute(*times[3:])) if times[0] else (0, DAY)
        self._spans += [((start + day) * DAY + begin, (end - begin) % DAY or DAY) for day in range(count)]

    def allow(self, time: datetime) -> bool:
        minute = time.weekday() * DAY + time.hour * 60 + time.minute
        return not self._spans or any((minute - begin) % WEEK < length for begin, length in self._spans)
