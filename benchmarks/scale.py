"""Ten million LPs, fifty real clients, and what services spend on a thousand simulated ones."""

import argparse
import collections
import gc
import sys
import time
from pathlib import Path

from compare import peak_memory
from standing import standing_grid

import aurora

ROOT = Path(__file__).resolve().parent.parent
sys.path += [str(ROOT / "plugins"), str(ROOT / "tests")]


@aurora.compiled
class Link(aurora.LP):
    """Each round, every lease has a block for `reach` others."""

    lps: int = 1
    reach: int = 1
    stride: int = 1

    def on_start(self):
        self.send(self.id, 1.0)

    def on_event(self):
        self.send((self.id + self.stride * (1 + self.id % self.reach)) % self.lps, 1.0)


def big():
    import phold

    began_at = time.perf_counter()
    aurora.run(model := phold.build(10_000_000, 1), 1e-9)
    built_at = time.perf_counter()
    events = aurora.run(model, 40).events
    seconds = time.perf_counter() - built_at
    print(f"10 M LPs: built in {built_at - began_at:.1f} s; {events / seconds / 1e6:.1f} M events/s in all")


def lps():
    peak, said = peak_memory([sys.executable, __file__, "big"])
    print(f"{said.strip()}; a peak of {peak:,.0f} MiB")


def clients(count=50):
    import phold

    model = phold.build(16 * count, 16)
    with standing_grid(clients=count) as grid:
        seconds = []
        for until in (1, 1, 301):
            result = aurora.run(model, until, workers=count, grid=grid.address)
            seconds.append(result.stats["seconds"])
    assert result.digest == aurora.run(model, until, workers=0).digest
    facts = f"{result.stats['clients_used']} used, {result.stats['leases_lost']} leases lost"
    print(f"{count} real clients: {facts}, {1e3 * (seconds[2] - seconds[1]) / 300:.0f} ms a round")


def service_costs(count, reach, rounds=20):
    """Processor seconds by service, for each round and for each second, decoding and encoding included."""
    from simulated import SERVICES, Grid

    from aurora.host.simulator import Weather
    from aurora.protocol import wire

    grid, spent = Grid(count, weather=Weather(0.002)), collections.Counter()
    act, decode, decoding = grid.simulator._act, wire.decode, [0.0]

    def timed_decode(*arguments):
        began_at = time.process_time()
        envelope = decode(*arguments)
        decoding[0] = time.process_time() - began_at
        return envelope

    def timed_act(node, action):
        began_at = time.process_time() - decoding[0]
        act(node, action)
        spent[node.address] += time.process_time() - began_at
        decoding[0] = 0.0

    grid.simulator._act, wire.decode = timed_act, timed_decode
    model = aurora.Model(1.0)
    model.add(Link, 10 * count, lps=10 * count, reach=reach, stride=10)
    task = grid.submit(model, until=rounds + 10, workers=count, units=10 * count, sync="conservative")
    grid.run_to(3)
    first, began_at = grid.progress[-1].time, grid.simulator.now
    spent.clear()
    # The collector would charge each service for the objects of a thousand clients.
    gc.disable()
    grid.run_to(rounds)
    gc.enable()
    costs, windows, seconds = spent.copy(), grid.progress[-1].time - first, grid.simulator.now - began_at
    assert grid.wait(task).digest == aurora.run(model, rounds + 10, workers=0).digest
    wire.decode = decode
    return [1e3 * costs[name] / (windows if name == "messages" else seconds) for name in SERVICES]


def services():
    titles = "Broker, ms/s | Proxy, ms/s | State store, ms/s | Message store, ms/round"
    print(f"| Clients | Units | Blocks a round | {titles} |")
    print("|---:" * 7 + "|")
    for count, reach in ((100, 1), (300, 1), (1000, 1), (100, 10), (1000, 10)):
        cells = " | ".join(f"{cost:.1f}" for cost in service_costs(count, reach))
        print(f"| {count:,} | {10 * count:,} | {count * reach:,} | {cells} |", flush=True)


if __name__ == "__main__":
    parts = {each.__name__: each for each in (lps, clients, services, big)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts)
    for name in [part] if (part := parser.parse_args().part) else list(parts)[:3]:
        parts[name]()
