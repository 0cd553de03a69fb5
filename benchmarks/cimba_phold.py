"""PHOLD on cimba's events, which are faster than its processes."""

import cimba


class Node(cimba.Model):
    world: cimba.Ref["World"]

    @cimba.on_start
    def start(self):
        for _ in range(self.world.population):
            cimba.schedule(self.handle, self.world.lookahead + cimba.random.exponential(1.0))

    @cimba.event
    def handle(self):
        world = self.world
        # A Window would never end a model that keeps scheduling events.
        if cimba.now() >= world.until:
            return
        world.events += 1
        delay = world.lookahead + cimba.random.exponential(1.0)
        if cimba.random.uniform() < 0.25:
            cimba.schedule(world.nodes[cimba.random.dice(0, world.size - 1)].handle, delay)
        else:
            cimba.schedule(self.handle, delay)


class World(cimba.Model):
    nodes: list[Node]
    size: cimba.Param[int]
    population: cimba.Param[int]
    lookahead: cimba.Param[float]
    until: cimba.Param[float]
    events: cimba.Output[int]


def run(nodes, population, lookahead, until):
    world = World()
    world.size, world.population, world.lookahead, world.until = nodes, population, lookahead, until
    world.events, world.nodes = 0, [Node() for _ in range(nodes)]
    for node in world.nodes:
        node.world = world
    return int(cimba.Experiment(world).run(workers=1)[world].events.values[0, 0])
