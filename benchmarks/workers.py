"""What a second core adds: embedded, on a standing grid, throttled, in a crowd, and across a slow network."""

import argparse
import contextlib
import functools
import math
import statistics
import threading
import time

import psutil
from standing import standing_grid

import aurora

LPS, POPULATION, REPEATS, SECONDS = 2048, 4, 3, 5.0


@aurora.compiled
class Toiler(aurora.LP):
    steps: int = 0
    value: float = 2.0

    def on_start(self):
        for _ in range(POPULATION):
            self.send(self.id, 1.0 + self.rng.exponential())

    def on_event(self):
        for _ in range(self.steps):
            self.value = math.sqrt(self.value + 1.0)
        to = self.rng.integers(LPS) if self.rng.random() < 0.25 else self.id
        self.send(to, 1.0 + self.rng.exponential())


@functools.cache
def toil(window_ms, seconds=SECONDS):
    """A model whose windows take one core that long, and a length that takes it those seconds."""

    def build(steps):
        model = aurora.Model(1.0)
        model.add(Toiler, LPS, steps=steps)
        return model

    def cost_ms(steps):
        return min(aurora.run(build(steps), 51, workers=0).stats["seconds"] for _ in range(3)) * 20

    bare, loaded = cost_ms(0), cost_ms(100)
    return build(max(round(100 * (window_ms - bare) / (loaded - bare)), 0)), seconds * 1000 / window_ms


def rate(model, until, **options):
    """Set-up is the time of a run that ends before its first event, and is subtracted."""
    runs = [aurora.run(model, end, **options) for end in (1e-9, 1e-9, until)]
    return runs[2].events / (runs[2].stats["seconds"] - runs[1].stats["seconds"])


def compare(job, *ways):
    """The median rate with each set of options. They take turns."""
    rounds = [[rate(*job, **options) for options in ways] for _ in range(REPEATS)]
    return map(statistics.median, zip(*rounds, strict=True))


def second():
    print("| Work per window | Two workers / one | Standing grid / embedded | Two clients / one worker |")
    print("|---|---:|---:|---:|")
    for window_ms in (0.3, 1, 5, 20):
        rounds = []
        # One grid at a time, since an idle one still takes a little of the cores.
        for _ in range(REPEATS):
            rounds.append([rate(*toil(window_ms), workers=workers) for workers in (1, 2)])
            for clients in (1, 2):
                with standing_grid(clients, cores=2 // clients) as grid:
                    rounds[-1].append(rate(*toil(window_ms), workers=2, grid=grid.address))
        one, two, standing, apart = map(statistics.median, zip(*rounds, strict=True))
        print(f"| {window_ms} ms | {two / one:.2f} | {standing / two:.2f} | {apart / one:.2f} |", flush=True)


def crowd():
    """Two cores are all that there are, so no count above two can be the best."""
    with standing_grid(8) as grid:
        for window_ms, best in ((0.2, 1), (5, 2)):
            job = toil(window_ms, 3 * SECONDS)
            fixed, picked = compare(job, {"workers": best, "grid": grid.address}, {"grid": grid.address})
            print(f"Eight clients, {window_ms} ms a window: {picked / fixed:.2f} of the best", flush=True)


def distant():
    print("| Work per window | Two clients / one, 5 ms away | Left to Aurora / one |\n|---|---:|---:|")
    with standing_grid(2, round_trip=0.005) as grid:
        for window_ms in (5, 10, 20, 50):
            ways = [{"workers": workers, "grid": grid.address} for workers in (1, 2, None)]
            one, two, picked = (rate(*toil(window_ms), **options) for options in ways)
            print(f"| {window_ms} ms | {two / one:.2f} | {picked / one:.2f} |", flush=True)


@contextlib.contextmanager
def throttled(client):
    """Its workers run for about a quarter of the time. A short sleep overshoots."""
    is_over = threading.Event()

    def throttle():
        while not is_over.is_set():
            workers = psutil.Process(client.pid).children()
            for signal, seconds in (("suspend", 0.0046), ("resume", 0.001)) * 50:
                for worker in workers:
                    with contextlib.suppress(psutil.Error):
                        getattr(worker, signal)()
                time.sleep(seconds)

    (thread := threading.Thread(target=throttle)).start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()


def sampled(run):
    """Its events a second from its upload on, and in its second half."""
    samples = run.story().chronicle.samples
    return [
        (samples[-1].events - since.events) / (samples[-1].at - since.at)
        for since in (samples[0], samples[len(samples) // 2])
    ]


def uneven():
    """Their combined rate is that of two runs side by side, since the throttle too needs a core."""
    model, until = toil(40)
    print("| Slow client / fast | A whole run / their sum | Its second half |\n|---:|---:|---:|")
    with standing_grid(2) as grid:
        # A run begins on one of them, which may be the slow one.
        for client in grid.clients * 2:
            with throttled(client):
                apart = [aurora.submit(model, grid=grid.address, workers=1) for _ in range(2)]
                time.sleep(2 * SECONDS)
                slow, fast = sorted(sampled(run)[1] for run in apart)
                for run in apart:
                    run.remove()
                (run := aurora.submit(model, 4 * until, grid=grid.address)).result()
            whole, settled = (each / (slow + fast) for each in sampled(run))
            print(f"| {slow / fast:.2f} | {whole:.2f} | {settled:.2f} |", flush=True)


if __name__ == "__main__":
    parts = {each.__name__: each for each in (second, crowd, uneven, distant)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts)
    for name in [part] if (part := parser.parse_args().part) else parts:
        parts[name]()
