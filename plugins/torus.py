"""A closed network of single-server FIFO queues on a torus. A served job moves to a random neighbour."""

import tomllib
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

import aurora


class Network(msgspec.Struct, forbid_unknown_fields=True):
    rows: Annotated[int, msgspec.Meta(ge=1)]
    columns: Annotated[int, msgspec.Meta(ge=1)]
    jobs: Annotated[int, msgspec.Meta(ge=0)]
    mean_service: Annotated[float, msgspec.Meta(gt=0)]
    link_delay: Annotated[float, msgspec.Meta(ge=0)]


class Arrival(NamedTuple):
    pass


class Departure(NamedTuple):
    pass


class EndOfBatch(NamedTuple):
    pass


class Batch(NamedTuple):
    """One station over one stretch of time. The batches' means give confidence intervals."""

    served: int
    total_sojourn: float
    total_service: float


@aurora.compiled
class Station(aurora.LP):
    mean_service: float
    link_delay: float
    batch_length: float
    first_jobs: int
    # When each job that is here arrived; the first is in service.
    arrivals: aurora.Fifo[float]
    service: float = 0.0
    batch: Batch = Batch(0, 0.0, 0.0)

    def on_start(self) -> None:
        for _ in range(self.first_jobs):
            self.on_arrival(Arrival())
        self.send(self.id, self.batch_length, EndOfBatch())

    def on_arrival(self, arrival: Arrival) -> None:
        self.arrivals.append(self.now)
        self.level("jobs", len(self.arrivals))
        if len(self.arrivals) == 1:
            self.level("busy", 1)
            self.serve()

    def serve(self) -> None:
        self.service = self.rng.exponential(self.mean_service)
        self.send(self.id, self.service, Departure())

    def on_departure(self, departure: Departure) -> None:
        sojourn = self.now - self.arrivals.popleft()
        self.tally("sojourn", sojourn)
        self.level("jobs", len(self.arrivals))
        served, total_sojourn, total_service = self.batch
        self.batch = Batch(served + 1, total_sojourn + sojourn, total_service + self.service)
        self.send(self.rng.choice(self.neighbors), self.link_delay, Arrival())
        if self.arrivals:
            self.serve()
        else:
            self.level("busy", 0)

    def on_end_of_batch(self, end: EndOfBatch) -> None:
        self.record(self.batch)
        self.batch = Batch(0, 0.0, 0.0)
        self.send(self.id, self.batch_length, end)

    def on_finish(self) -> None:
        self.record(self.batch)


def torus(network: Network, batch_length: float) -> aurora.Model:
    size = network.rows * network.columns
    model = aurora.Model(lookahead=network.link_delay)
    stations = model.add(
        Station,
        size,
        mean_service=network.mean_service,
        link_delay=network.link_delay,
        batch_length=batch_length,
        first_jobs=aurora.each(network.jobs // size + (np.arange(size) < network.jobs % size)),
    )
    ids = np.reshape(stations, (network.rows, network.columns))
    for axis in (0, 1):
        for step in (-1, 1):
            model.connect(ids, np.roll(ids, step, axis))
    return model


def build(input_files: list[Path], batch_length: float = 1000.0) -> aurora.Model:
    if len(input_files) != 1 or not batch_length > 0:
        raise ValueError("Queue takes one input file, which describes the network, and a BatchLength above 0")
    try:
        network = msgspec.convert(tomllib.loads(input_files[0].read_text("utf-8-sig")), Network)
    except ValueError as error:
        raise ValueError(f"{input_files[0]}: {error}") from None
    return torus(network, batch_length)
