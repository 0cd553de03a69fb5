"""The PDES plugin and its client, as a modeller sees them. The kernel supplies the client's bodies."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from aurora.model.hooks import check_spelling
from aurora.model.lp import Attached, Rng
from aurora.model.packing import pack_attributes, unpack_attributes

OUTSIDE_A_HOOK = "a plugin's client acts only inside app_initialize, app_run and app_uninitialize"


class Message(NamedTuple):
    time: float
    sender: int
    data: bytes


class Client(Attached):
    """A work unit's door to the simulation. A window holds one message, or one event of the unit's own."""

    __slots__ = ("_constants", "begin_time", "end_time", "input_files", "rng", "unit", "units")

    unit: int
    units: int
    begin_time: float
    end_time: float
    # The files of Model.attach by base name, on the machine that is running the unit.
    input_files: Mapping[str, Path]
    rng: Rng

    @property
    def now(self) -> float:
        """The simulated time."""
        raise RuntimeError(OUTSIDE_A_HOOK)

    @property
    def window_end(self) -> float:
        """The least time after the window."""
        raise RuntimeError(OUTSIDE_A_HOOK)

    def can_run(self) -> bool:
        """Whether the window still holds a message or the unit's own event, and end_run was not called."""
        raise RuntimeError(OUTSIDE_A_HOOK)

    def end_run(self) -> None:
        """Make can_run false for the rest of this call of app_run."""
        raise RuntimeError(OUTSIDE_A_HOOK)

    def get_next_message_timestamp(self) -> float | None:
        """The time of the window's message, or None if there is none to take."""
        raise RuntimeError(OUTSIDE_A_HOOK)

    def get_next_message(self) -> Message:
        """Take the window's message."""
        raise RuntimeError(OUTSIDE_A_HOOK)

    def set_sim_time(self, time: float) -> None:
        """Check that the event which the unit is about to handle lies in the window."""
        raise RuntimeError(OUTSIDE_A_HOOK)

    def set_next_event_time(self, time: float | None) -> None:
        """Report the time of the unit's own next event. None or infinity says that it has none."""
        raise RuntimeError(OUTSIDE_A_HOOK)

    def inc_event_counter(self, n: int = 1) -> None:
        """Add to the run's count of events."""
        raise RuntimeError(OUTSIDE_A_HOOK)

    def send_message(self, to: int, time: float, data: bytes | bytearray | memoryview) -> None:
        """Send a copy of any bytes-like object to unit `to`, for an absolute time."""
        raise RuntimeError(OUTSIDE_A_HOOK)

    def record(self, row: tuple[Any, ...]) -> None:
        """Add a NamedTuple to the table named after its class."""
        raise RuntimeError(OUTSIDE_A_HOOK)

    def tally(self, name: str, x: float) -> None:
        """Count an observation towards the statistic `name`."""
        raise RuntimeError(OUTSIDE_A_HOOK)

    def level(self, name: str, value: float) -> None:
        """Say that this unit's share of the quantity `name` is `value` from now on."""
        raise RuntimeError(OUTSIDE_A_HOOK)

    def stop(self) -> None:
        """End the run once every event at the present instant has run."""
        raise RuntimeError(OUTSIDE_A_HOOK)


class PDESPlugin:
    """A work unit that runs its own loop. Subclasses define app_run; annotated attributes are fields."""

    __slots__ = ("client",)

    client: Client

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        check_spelling(cls, PDESPlugin)

    def app_initialize(self) -> None:
        """Runs at the begin time. It may send and record."""

    def app_run(self) -> None:
        """Runs once for each window, and works while self.client.can_run()."""
        raise NotImplementedError

    def app_pack_state(self) -> bytes:
        """The unit's state, for a checkpoint. By default it is a pickle of the attributes."""
        return pack_attributes(self)

    def app_unpack_state(self, data: bytes) -> None:
        """Take up what app_pack_state returned. If a class defines these two, app_initialize runs first."""
        unpack_attributes(self, data)

    def app_uninitialize(self) -> None:
        """Runs at the end time. It may record, but not send."""


def packs_itself(cls: type[PDESPlugin]) -> bool:
    return cls.app_pack_state is not PDESPlugin.app_pack_state
