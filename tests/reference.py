"""A naive simulator on a sorted list. It shares no code with the kernel, only the modeller's classes."""

import bisect
import copy
import inspect
import math


class Crash(Exception):
    def __init__(self, lp, time):
        self.lp, self.time = lp, time


class Stand:
    """Stands in for `self`."""

    def __init__(self, world, lp, cls, fields):
        for name in (name for base in cls.__mro__ for name in inspect.get_annotations(base)):
            setattr(self, name, copy.deepcopy(fields[name] if name in fields else getattr(cls, name)))
        self.world, self.id, self.cls, self.neighbors, self.sends = world, lp, cls, [], 0

    def __getattr__(self, name):
        return getattr(self.cls, name).__get__(self)

    @property
    def now(self):
        return self.world.now

    def send(self, to, delay, payload=None, priority=0):
        return self.send_at(to, self.now + delay, payload, priority)

    def send_at(self, to, time, payload=None, priority=0):
        generation = self.world.generation + 1 if time == self.now else 0
        key = (time, generation, priority, self.id, self.sends)
        bisect.insort(self.world.queue, (key, to, copy.deepcopy(payload)))
        self.sends += 1
        return self.sends

    def cancel(self, handle):
        found = [event for event in self.world.queue if event[0][3:] == (self.id, handle - 1)]
        for event in found:
            self.world.queue.remove(event)
        return bool(found)

    def record(self, row):
        self.world.rows.setdefault(type(row).__name__, []).append((self.now, self.id, *row))

    def stop(self):
        self.world.stop = self.now

    def handle(self, payload):
        handlers = [getattr(self.cls, n) for n in dir(self.cls) if n.startswith("on_")]
        by_type = {
            parameters[1].annotation: handler
            for handler in handlers
            if len(parameters := list(inspect.signature(handler).parameters.values())) == 2
        }
        by_type.get(type(payload), by_type[inspect.Parameter.empty])(self, payload)


class World:
    """`lps` holds a (class, fields) pair for each LP, and `links` a (from, to, ...) for each link."""

    def __init__(self, lps, links, until):
        self.now, self.generation, self.stop, self.events = 0.0, 0, math.inf, 0
        self.queue, self.rows = [], {}
        stands = [Stand(self, lp, cls, fields) for lp, (cls, fields) in enumerate(lps)]
        for source, target, *_ in links:
            stands[source].neighbors.append(target)
        for stand in stands:
            self.attempt(stand, stand.on_start)
        while self.queue and self.queue[0][0][0] < until and self.queue[0][0][0] <= self.stop:
            (self.now, self.generation, *_), to, payload = self.queue.pop(0)
            self.events += 1
            self.attempt(stands[to], stands[to].handle, payload)
        self.now = next(time for time in (self.stop, until, self.now) if time < math.inf)
        for stand in stands:
            self.attempt(stand, stand.on_finish)
        self.rows = {name: sorted(rows, key=lambda row: row[:2]) for name, rows in self.rows.items()}

    def attempt(self, stand, handler, *payload):
        try:
            handler(*payload)
        except ArithmeticError:
            raise Crash(stand.id, self.now) from None
