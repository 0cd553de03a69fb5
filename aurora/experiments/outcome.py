"""A sweep's result."""

import functools
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aurora.experiments import design
from aurora.experiments.design import Point
from aurora.experiments.intervals import Interval, interval
from aurora.experiments.study import Outputs
from aurora.grid import notebook, sheets


@dataclass(frozen=True)
class FailedRun:
    point: Point
    replication: int
    seed: int
    traceback: str

    def __str__(self) -> str:
        where = f"Replication {self.replication} with {design.show(self.point)} and seed={self.seed}"
        return f"{where} failed:\n{self.traceback}"


class Sweep:
    """The numbers of a sweep's runs. Failed runs are in `failures`, and not in the tables."""

    def __init__(
        self,
        points: list[Point],
        outputs: list[dict[int, Outputs]],
        seed: int,
        failures: list[FailedRun],
        stats: dict[str, float],
    ) -> None:
        self.points, self.failures, self.stats = points, failures, stats
        self._runs, self._seed = outputs, seed
        self.parameters = list(dict.fromkeys(name for point in points for name in point))
        self.outputs = list(dict.fromkeys(name for runs in outputs for run in runs.values() for name in run))

    def __repr__(self) -> str:
        failed = f", {len(self.failures):,} failed" * bool(self.failures)
        return f"<Sweep of {len(self.points):,} points: {sum(map(len, self._runs)):,} runs{failed}>"

    def _parameters(self) -> list[Any]:
        points = design.named(self.points)
        return [_parameter([point.get(name) for point in points]) for name in self.parameters]

    @functools.cached_property
    def runs(self) -> Any:
        """A pyarrow Table with a row for each run, in the order of points and then of replications."""
        import pyarrow as pa

        indexes = pa.array([index for index, runs in enumerate(self._runs) for _ in runs])
        replications = [k for runs in self._runs for k in runs]
        runs = [run for each in self._runs for run in each.values()]
        columns = [column.take(indexes) for column in self._parameters()]
        columns += [pa.array(replications), pa.array(design.seeds_of(self._seed, replications))]
        columns += [_numbers([run.get(name) for run in runs]) for name in self.outputs]
        return pa.table(columns, [*self.parameters, *design.OWN_COLUMNS, *self.outputs])

    def intervals(self, output: str) -> list[Interval]:
        """One for each point."""
        if output not in self.outputs:
            raise ValueError(f"there is no output {output}; the sweep has {', '.join(self.outputs)}")
        return [interval(run.get(output) for run in runs.values()) for runs in self._runs]

    @functools.cached_property
    def summary(self) -> Any:
        """A pyarrow Table with a row for each point: of each output, its mean, std, 95% interval and n."""
        import pyarrow as pa

        columns, names = self._parameters(), list(self.parameters)
        for output in self.outputs:
            columns += map(_numbers, map(list, zip(*self.intervals(output), strict=True)))
            names += [f"{output}.{field}" for field in Interval._fields]
        return pa.table(columns, names)

    def _repr_html_(self) -> str:
        rows = (row.values() for row in self.summary[: notebook.MOST_ROWS + 1].to_pylist())
        return notebook.table([repr(self)[1:-1]], []) + notebook.table(self.summary.column_names, rows)

    def to_csv(self, path: str | os.PathLike[str], *, summary: bool = False) -> None:
        """Write the runs, or the summary."""
        table = self.summary if summary else self.runs
        sheets.write_csv(
            Path(path), zip(table.column_names, (c.to_pylist() for c in table.columns), strict=True)
        )

    def to_parquet(self, path: str | os.PathLike[str], *, summary: bool = False) -> None:
        """Write the runs, or the summary."""
        import pyarrow.parquet

        with open(path, "wb") as file:
            pyarrow.parquet.write_table(self.summary if summary else self.runs, file)

    def save(self, folder: Path) -> None:
        for name, is_summary in (("runs", False), ("summary", True)):
            self.to_parquet(folder / f"{name}.parquet", summary=is_summary)
            self.to_csv(folder / f"{name}.csv", summary=is_summary)
        (folder / "failures.txt").unlink(missing_ok=True)
        if self.failures:
            (folder / "failures.txt").write_text("".join(f"{each}\n\n" for each in self.failures), "utf-8")

    def plot(self, *outputs: str, x: str | None = None) -> Any:
        """A Matplotlib Figure of the means and their 95% intervals, with a panel for each output.

        x: the parameter for the horizontal axis. Each setting of the others gets a line.
        """
        from aurora.experiments import plotting

        return plotting.plot(self.points, {name: self.intervals(name) for name in outputs or self.outputs}, x)


def _numbers(values: list[Any]) -> Any:
    import pyarrow as pa

    if set(map(type, values)) - {type(None)} == {int}:
        return pa.array(values, pa.int64())
    return pa.array([None if value is None else float(value) for value in values], pa.float64())


def _parameter(values: list[Any]) -> Any:
    """As they are if they are all numbers, all text or all bools, and otherwise by name."""
    import pyarrow as pa

    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {int, float} and all(abs(value) < 2**63 for value in values if type(value) is int):
        return _numbers(values)
    return pa.array(values if kinds == {bool} else [None if v is None else design.label(v) for v in values])
