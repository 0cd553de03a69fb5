"""A model and the settings of a run: all that a client needs to run any of its LPs."""

import contextlib
import hashlib
import math
from dataclasses import dataclass, replace

import numpy as np

from aurora.kernel import libraries
from aurora.kernel.fields import Row, row_of
from aurora.kernel.links import gather_links
from aurora.kernel.shapes import Shapes, is_named_tuple
from aurora.model.model import Group, Model
from aurora.model.native import NativePlugin
from aurora.model.processes import Wake
from aurora.model.reach import LINE, PICKLES_CACHE, Reach
from aurora.model.spec import Spec
from aurora.model.values import Constants, Each

MOST_SAMPLES = 10_000_000


@dataclass(frozen=True)
class Settings:
    until: float = math.inf
    # In decimal, because a seed may have any number of bits.
    seed: str = "0"
    compile: bool = True
    start: float = 0.0
    warmup: float = -math.inf
    sample_every: float | None = None
    trace: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if not math.isfinite(self.start):
            raise ValueError(f"start must be a finite time, not {self.start}")
        if not self.until >= self.start:
            raise ValueError(f"until must not be before the start, {self.start:g}, but it is {self.until}")
        if not self.warmup <= self.until:
            raise ValueError(f"warmup must not be after until, {self.until:g}, but it is {self.warmup}")
        if self.sample_every is not None:
            if not 0 < self.sample_every < math.inf:
                raise ValueError(f"sample_every must be above 0, not {self.sample_every}")
            if math.isfinite(self.until):
                self.sample_at(self.until)

    def sample_time(self, index: int) -> float:
        assert self.sample_every is not None
        return self.start + index * self.sample_every

    def sample_at(self, time: float) -> int:
        """The index of the first sample that is not before `time`."""
        assert self.sample_every is not None
        estimate = (time - self.start) / self.sample_every
        if estimate > MOST_SAMPLES or self.start + self.sample_every == self.start:
            raise ValueError(f"sample_every={self.sample_every:g} gives over {MOST_SAMPLES:,} samples")
        index = max(int(estimate) - 1, 0)
        while self.sample_time(index) < time:
            index += 1
        return index


@dataclass(frozen=True)
class Sort:
    """LPs that share their code and their layout. A plain sort has no row."""

    spec: Spec
    row: Row | None
    groups: list[Group]


class Program:
    # Stored runs may hold a program from before there were input files.
    files: dict[str, bytes] = {}

    def __init__(self, model: Model, settings: Settings) -> None:
        self.settings = settings
        self.size = model.size
        self.files = dict(model.files)
        self.links = gather_links(model)
        self.lookahead = self.links.least if self.links else model.lookahead

        specs = {group.spec.cls: group.spec for group in model.groups}
        roots = [*specs, *model.constants.values]
        for spec in specs.values():
            roots += [*spec.fields.values(), *(kind for each in spec.handlers for kind in each.accepts)]
        self.constants = Constants(model.constants.values).gather(Reach(roots))
        wake = [Wake] * any(spec.is_simpy for spec in specs.values())
        self.shapes = Shapes([*filter(is_named_tuple, self.constants.values), *wake])

        sorts: dict[tuple[object, Row | None], Sort] = {}
        for group in model.groups:
            is_compiled = group.spec.compiled and settings.compile
            row = row_of(group, self.constants, self.shapes) if is_compiled else None
            code = group.spec.native or group.spec.cls
            sorts.setdefault((code, row), Sort(group.spec, row, [])).groups.append(group)
        self.sorts = list(sorts.values())

    @property
    def is_replayed(self) -> bool:
        return any(sort.spec.is_simpy for sort in self.sorts)

    def _natives(self) -> list[NativePlugin]:
        return [sort.spec.native for sort in self.sorts if sort.spec.native]

    @property
    def platforms(self) -> list[str] | None:
        """The systems for which every native plugin has a library; None if any system will do."""
        if not (natives := self._natives()):
            return None
        return [
            system for system in natives[0].libraries if all(each.library_for(system) for each in natives)
        ]

    def load_libraries(self) -> None:
        """Raises ImportError if this machine cannot run the native plugins."""
        for plugin in self._natives():
            libraries.load(plugin)

    def sort_of(self) -> np.ndarray:
        """The index of each LP's sort."""
        indexes = np.empty(self.size, np.int32)
        for index, sort in enumerate(self.sorts):
            for group in sort.groups:
                indexes[group.ids.start : group.ids.stop] = index
        return indexes

    def spec_of(self, lp: int) -> Spec:
        return next(sort.spec for sort in self.sorts if any(lp in group.ids for group in sort.groups))

    def identity(self, with_places: bool = True, as_before: bool = False) -> str:
        """A hash of all that decides the result: the code, first values, links, files and settings."""
        unseen = (PICKLES_CACHE,) if with_places else (PICKLES_CACHE, LINE)
        reach = Reach(self.constants.values, unseen=() if as_before else unseen)
        digest = hashlib.sha256(reach.fingerprint(with_places).encode())
        code = Constants(value for value in reach.values if callable(value))
        for _, _, value in reach.bindings:
            # What cannot be pickled, such as a lock, holds no parameters.
            with contextlib.suppress(Exception):
                digest.update(b"" if callable(value) or hasattr(value, "__get__") else code.dumps(value))
        parts: list[object] = [replace(self.settings, compile=True), self.lookahead]
        parts += vars(self.links).values() if self.links else ()
        for group in sorted(
            (group for sort in self.sorts for group in sort.groups), key=lambda g: g.ids.start
        ):
            parts += [group.spec.name, group.ids]
            parts += [value.values if isinstance(value, Each) else value for value in group.values.values()]
        files = sorted(self.files.items())
        for plugin in self._natives():
            files += sorted((system, file.data) for system, file in plugin.libraries.items())
        parts += [(name, hashlib.sha256(data).digest()) for name, data in files]
        for part in parts:
            digest.update(part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode())
        return digest.hexdigest()
