"""The samples Queue, PCS and Chemistry on cimba's events, with the values of their ini files.

cimba's events carry no payload, so what Aurora sends with no delay is a call here.
"""

import math

import cimba
import numpy as np
from cimba.compiler.handles import scheduled_from_id
from numba import njit

SIDE = 32
SIZE = SIDE * SIDE
SQUARE = ((0, 1), (1, 0), (0, -1), (-1, 0))
HEXAGONAL = (*SQUARE, (1, -1), (-1, 1))


class Tally(cimba.Model):
    """A cimba.Dataset would store every observation, which Aurora's tallies do not."""

    count: int = 0
    mean: cimba.Output[float] = 0.0
    squares: float = 0.0
    low: float = math.inf
    high: float = -math.inf


class Level(cimba.Model):
    value: int = 0
    since: float = 0.0
    area: float = 0.0
    low: float = math.inf
    high: float = -math.inf


# Unlike a cimba.function, which is called through a table, these can be inlined.
@njit
def observe(tally, x):
    deviation = x - tally.mean
    tally.count += 1
    tally.mean += deviation / tally.count
    tally.squares += deviation * (x - tally.mean)
    tally.low, tally.high = min(tally.low, x), max(tally.high, x)


@njit
def change(level, by):
    now = cimba.now()
    level.area += level.value * (now - level.since)
    level.low, level.high = min(level.low, level.value), max(level.high, level.value)
    level.value, level.since = level.value + by, now


@njit
def reset_tally(tally):
    tally.count, tally.mean, tally.squares, tally.low, tally.high = 0, 0.0, 0.0, math.inf, -math.inf


@njit
def reset_level(level):
    level.since, level.area, level.low, level.high = cimba.now(), 0.0, math.inf, -math.inf


@njit
def area(level):
    return level.area + level.value * (cimba.now() - level.since)


@njit
def neighbor(place):
    return place.neighbors[int(cimba.random.uniform() * len(place.neighbors))]


def lay_out(world, places, steps):
    for index, place in enumerate(places):
        row, column = divmod(index, SIDE)
        place.world = world
        place.neighbors = [places[(row + i) % SIDE * SIDE + (column + j) % SIDE] for i, j in steps]
    return places


def prepare(world, until, warmup, means):
    """Building is left out of the function that is returned, and so out of the timing."""
    world.until, world.warmup = until, warmup
    experiment = cimba.Experiment(world, seed=1)

    def run():
        results = experiment.run(workers=1, on_failure="raise")
        return {name: float(getattr(results[model], field)[0, 0]) for name, (model, field) in means.items()}

    return run


JOBS, MEAN_SERVICE, LINK_DELAY, BATCH_LENGTH = 4096, 1.0, 1.0, 2500.0


class Station(cimba.Model):
    world: cimba.Ref["Network"]
    neighbors: list[cimba.Ref["Station"]]
    jobs: Level
    busy: Level
    first: int = 0
    last: int = 0
    service: float = 0.0
    served: int = 0
    total_sojourn: float = 0.0
    total_service: float = 0.0

    @cimba.event
    def arrive(self):
        world = self.world
        slot = world.free
        world.free, world.arrived[slot] = world.following[slot], cimba.now()
        change(self.jobs, 1)
        if self.jobs.value == 1:
            self.first = slot
            change(self.busy, 1)
            serve(self)
        else:
            world.following[self.last] = slot
        self.last = slot

    @cimba.event
    def depart(self):
        world, slot = self.world, self.first
        sojourn = cimba.now() - world.arrived[slot]
        self.first, world.following[slot], world.free = world.following[slot], world.free, slot
        observe(world.sojourn, sojourn)
        change(self.jobs, -1)
        self.served += 1
        self.total_sojourn += sojourn
        self.total_service += self.service
        cimba.schedule(neighbor(self).arrive, LINK_DELAY)
        if self.jobs.value:
            serve(self)
        else:
            change(self.busy, -1)


@njit
def serve(station):
    station.service = cimba.random.exponential(MEAN_SERVICE)
    cimba.schedule(station.depart, station.service)


class Network(cimba.Model):
    stations: list[Station]
    until: cimba.Param[float]
    warmup: cimba.Param[float]
    # A Store needs a process to take from it, so the queues are linked lists in one pool of slots.
    arrived: cimba.Array[float] = cimba.Array(JOBS)
    following: cimba.Array[int] = cimba.Array(list(range(1, JOBS + 1)))
    free: int = 0
    sojourn: Tally
    batches: cimba.Dataset
    jobs: cimba.Output[float] = 0.0
    busy: cimba.Output[float] = 0.0

    @cimba.on_start
    def start(self):
        for job in range(JOBS):
            cimba.schedule(self.stations[job % SIZE].arrive, 0.0)
        cimba.schedule(self.end_batch, BATCH_LENGTH)
        cimba.schedule(self.warm, self.warmup)
        cimba.schedule(self.finish, self.until)

    @cimba.event
    def end_batch(self):
        for index in range(SIZE):
            station = self.stations[index]
            self.batches.record(station.served)
            self.batches.record(station.total_sojourn)
            self.batches.record(station.total_service)
            station.served, station.total_sojourn, station.total_service = 0, 0.0, 0.0
        cimba.schedule(self.end_batch, BATCH_LENGTH)

    @cimba.event
    def warm(self):
        reset_tally(self.sojourn)
        for index in range(SIZE):
            station = self.stations[index]
            reset_level(station.jobs)
            reset_level(station.busy)

    @cimba.event
    def finish(self):
        for index in range(SIZE):
            station = self.stations[index]
            self.jobs += area(station.jobs) / (SIZE * (self.until - self.warmup))
            self.busy += area(station.busy) / (SIZE * (self.until - self.warmup))
        cimba.end_trial()


def queue(until, warmup):
    world, stations = Network(), [Station() for _ in range(SIZE)]
    for station in stations:
        station.jobs, station.busy = Level(), Level()
    world.stations, world.sojourn, world.batches = lay_out(world, stations, SQUARE), Tally(), cimba.Dataset()
    world.batches.capture()
    means = {"sojourn": (world.sojourn, "mean"), "jobs": (world, "jobs"), "busy": (world, "busy")}
    return prepare(world, until, warmup, means)


CHANNELS, CALL_RATE, MEAN_CALL, MOVE_RATE = 10, 2.0, 3.0, 0.25


class Cell(cimba.Model):
    world: cimba.Ref["Cellular"]
    neighbors: list[cimba.Ref["Cell"]]
    busy: Level

    @cimba.event
    def attempt(self):
        observe(self.world.blocked, 0.0 if admit(self) else 1.0)
        cimba.schedule(self.attempt, cimba.random.exponential(1 / CALL_RATE))

    @cimba.event
    def leave(self):
        change(self.busy, -1)
        observe(self.world.dropped, 0.0 if admit(neighbor(self)) else 1.0)

    @cimba.event
    def hang_up(self):
        change(self.busy, -1)
        observe(self.world.completed, 1.0)


@njit
def admit(cell):
    if cell.busy.value == CHANNELS:
        return False
    change(cell.busy, 1)
    # A call's length is memoryless, so a new draw stands for the remainder that Aurora's events carry.
    remaining, stay = cimba.random.exponential(MEAN_CALL), cimba.random.exponential(1 / MOVE_RATE)
    if stay < remaining:
        cimba.schedule(cell.leave, stay)
    else:
        cimba.schedule(cell.hang_up, remaining)
    return True


class Cellular(cimba.Model):
    cells: list[Cell]
    until: cimba.Param[float]
    warmup: cimba.Param[float]
    blocked: Tally
    dropped: Tally
    completed: Tally
    busy: cimba.Output[float] = 0.0

    @cimba.on_start
    def start(self):
        for index in range(SIZE):
            cimba.schedule(self.cells[index].attempt, cimba.random.exponential(1 / CALL_RATE))
        cimba.schedule(self.warm, self.warmup)
        cimba.schedule(self.finish, self.until)

    @cimba.event
    def warm(self):
        reset_tally(self.blocked)
        reset_tally(self.dropped)
        reset_tally(self.completed)
        for index in range(SIZE):
            reset_level(self.cells[index].busy)

    @cimba.event
    def finish(self):
        for index in range(SIZE):
            self.busy += area(self.cells[index].busy) / (SIZE * (self.until - self.warmup))
        cimba.end_trial()


def pcs(until, warmup):
    world, cells = Cellular(), [Cell() for _ in range(SIZE)]
    for cell in cells:
        cell.busy = Level()
    world.cells = lay_out(world, cells, HEXAGONAL)
    world.blocked, world.dropped, world.completed = Tally(), Tally(), Tally()
    means = {"blocked": (world.blocked, "mean"), "dropped": (world.dropped, "mean"), "busy": (world, "busy")}
    return prepare(world, until, warmup, means)


MOLECULES, CENSUS_EVERY, SAMPLE_EVERY = (20, 60), 1.0, 0.25
# As in the sample, the reactions are a table, whose last rows are a jump of each species.
RATES = np.array([20, 0.0025, 3, 1, 1, 8])
CONSUMED = np.array([[0, 0], [2, 1], [1, 0], [1, 0], [1, 0], [0, 1]])
PRODUCED = np.array([[1, 0], [3, 0], [0, 1], [0, 0], [0, 0], [0, 0]])


class Subvolume(cimba.Model):
    world: cimba.Ref["Vessel"]
    neighbors: list[cimba.Ref["Subvolume"]]
    level: Level
    molecules: cimba.Array[int] = cimba.Array(MOLECULES)
    propensities: cimba.Array[float] = cimba.Array(len(RATES))
    total: float = 0.0
    timer: int = 0

    @cimba.event
    def react(self):
        reaction, rest = 0, cimba.random.uniform() * self.total - self.propensities[0]
        while rest >= 0 and reaction < len(RATES) - 1:
            reaction += 1
            rest -= self.propensities[reaction]
        for species in range(len(self.molecules)):
            self.molecules[species] += PRODUCED[reaction, species] - CONSUMED[reaction, species]
        self.timer = 0
        redraw(self)
        jumper = reaction - (len(RATES) - len(self.molecules))
        if jumper >= 0:
            target = neighbor(self)
            target.molecules[jumper] += 1
            redraw(target)


@njit
def redraw(subvolume):
    total, molecules = 0.0, subvolume.molecules
    for reaction in range(len(RATES)):
        propensity = RATES[reaction]
        for species in range(len(molecules)):
            for taken in range(CONSUMED[reaction, species]):
                propensity *= max(molecules[species] - taken, 0)
        subvolume.propensities[reaction] = propensity
        total += propensity
    # A field cannot hold a cimba.Scheduled. Cancelling by this private name beats skipping stale events.
    if subvolume.timer:
        scheduled_from_id(subvolume.timer).cancel()
    subvolume.total = total
    subvolume.timer = cimba.schedule(subvolume.react, cimba.random.exponential(1 / total)).handle
    present = 0
    for number in molecules:
        present += number
    change(subvolume.level, present - subvolume.level.value)


class Vessel(cimba.Model):
    subvolumes: list[Subvolume]
    until: cimba.Param[float]
    warmup: cimba.Param[float]
    census: cimba.Dataset
    samples: cimba.Dataset
    molecules: cimba.Output[float] = 0.0

    @cimba.on_start
    def start(self):
        for index in range(SIZE):
            redraw(self.subvolumes[index])
        cimba.schedule(self.count, 0.0)
        cimba.schedule(self.sample, 0.0)
        cimba.schedule(self.warm, self.warmup)
        cimba.schedule(self.finish, self.until)

    @cimba.event
    def count(self):
        for index in range(SIZE):
            subvolume = self.subvolumes[index]
            for number in subvolume.molecules:
                self.census.record(number)
        cimba.schedule(self.count, CENSUS_EVERY)

    @cimba.event
    def sample(self):
        total = 0
        for index in range(SIZE):
            total += self.subvolumes[index].level.value
        self.samples.record(total)
        cimba.schedule(self.sample, SAMPLE_EVERY)

    @cimba.event
    def warm(self):
        for index in range(SIZE):
            reset_level(self.subvolumes[index].level)

    @cimba.event
    def finish(self):
        for index in range(SIZE):
            self.molecules += area(self.subvolumes[index].level) / (SIZE * (self.until - self.warmup))
        cimba.end_trial()


def chemistry(until, warmup):
    world, subvolumes = Vessel(), [Subvolume() for _ in range(SIZE)]
    for subvolume in subvolumes:
        subvolume.level = Level()
    world.subvolumes = lay_out(world, subvolumes, SQUARE)
    world.census, world.samples = cimba.Dataset(), cimba.Dataset()
    world.census.capture()
    world.samples.capture()
    return prepare(world, until, warmup, {"molecules": (world, "molecules")})
