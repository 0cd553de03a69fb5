"""PHOLD, the standard benchmark: every event schedules one more, at a random LP or at its own."""

import aurora


@aurora.compiled
class Node(aurora.LP):
    nodes: int = 1
    population: int = 1
    lookahead: float = 1.0
    remote: float = 0.25

    def on_start(self) -> None:
        for _ in range(self.population):
            self.send(self.id, self.lookahead + self.rng.exponential(1.0))

    def on_event(self, payload: None) -> None:
        rng = self.rng
        to = rng.integers(self.nodes) if rng.random() < self.remote else self.id
        self.send(to, self.lookahead + rng.exponential(1.0))


def build(
    nodes: int = 1024, population: int = 16, lookahead: float = 1.0, remote: float = 0.25
) -> aurora.Model:
    """`population` events start at each node, and a share `remote` of all events go to a random one."""
    model = aurora.Model(lookahead)
    model.add(Node, nodes, nodes=nodes, population=population, lookahead=lookahead, remote=remote)
    return model
