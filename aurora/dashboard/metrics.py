"""A grid's overview for Prometheus."""

import typing
from collections import Counter
from collections.abc import Iterator

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from aurora.protocol.messages import Overview, State

# A run's counts can fall when it returns to a checkpoint, so they are gauges too.
OF_RUNS = {
    "time": "Simulated time, or tasks done",
    "until": "The time at which it ends, or its tasks",
    "events": "Events handled",
    "events_per_second": "Of late",
    "slots": "Cores that it holds",
}
OF_STATS = {
    "leases_lost": "Leases lost",
    "cuts": "Checkpoints",
    "replays": "Returns to a checkpoint",
    "speculated": "Events run ahead",
    "rollbacks": "Events undone",
}


def _gauge(name: str, text: str, labels: list[str], values: dict[tuple[str, ...], float]) -> Metric:
    family = GaugeMetricFamily(f"aurora_{name}", text, labels=labels)
    for key, value in values.items():
        family.add_metric(key, value)
    return family


class _Snapshot(Collector):
    def __init__(self, overview: Overview | None) -> None:
        self._overview = overview

    def collect(self) -> Iterator[Metric]:
        yield _gauge("up", "Whether the master proxy answers", [], {(): self._overview is not None})
        if (grid := self._overview) is None:
            return
        states, clients, cores = Counter(run.state for run in grid.runs), Counter[str](), Counter[str]()
        for client in grid.clients:
            clients["away" if client.away else "present"] += 1
            cores.update("busy" if run else "away" if client.away else "idle" for run in client.slots)
        clients["missing"] = sum(each.kind == "client" for each in grid.missing)
        for name, counts, known in (
            ("runs", states, typing.get_args(State)),
            ("clients", clients, ("present", "away", "missing")),
            ("cores", cores, ("busy", "idle", "away")),
        ):
            yield _gauge(name, f"The grid's {name}", ["state"], {(state,): counts[state] for state in known})
        yield _gauge("standby_proxies", "Standbys in line", [], {(): len(grid.proxies) - 1})
        yield _gauge("term", "Rises each time that a master takes over", [], {(): grid.term})
        stores = [row.alive for row in grid.stores]
        yield _gauge(
            "stores",
            "Stores that answer",
            ["kind"],
            {(kind,): sum(s.kind == kind for s in stores) for kind in ("state", "message")},
        )
        yield _gauge(
            "store_used_bytes",
            "What it holds",
            ["store"],
            {(s.name,): s.used_bytes for s in stores if s.kind == "state"},
        )
        live = [run for run in grid.runs if run.state in ("waiting", "running", "paused")]
        for name, text in (OF_RUNS | OF_STATS).items():
            values: dict[tuple[str, ...], float] = {
                (run.id,): getattr(run if name in OF_RUNS else run.stats, name) for run in live
            }
            yield _gauge(f"run_{name}", text, ["run"], values)


def render(overview: Overview | None) -> bytes:
    return generate_latest(_Snapshot(overview))
