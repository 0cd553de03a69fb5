"""What has happened to a run, for its operators. Times are seconds since 1970. This is a stored format."""

from typing import Literal

import msgspec

Kind = Literal["grid", "loss", "failover", "output"]


class Sample(msgspec.Struct, array_like=True):
    at: float
    gvt: float
    events: int


class Stint(msgspec.Struct, array_like=True):
    """One core's time with a run. While it lasts, `end` is when it was last seen."""

    client: str
    core: int
    begin: float
    end: float
    ending: Literal["open", "returned", "lost", "failover"] = "open"


class Line(msgspec.Struct, array_like=True):
    number: int
    at: float
    kind: Kind
    text: str


class Chronicle(msgspec.Struct):
    samples: list[Sample] = []
    stints: list[Stint] = []
    lines: list[Line] = []
