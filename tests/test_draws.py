import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import pytest
from models import single

import aurora

COUNT = 200_000


class Draw(NamedTuple):
    value: float


def sample(draw, count, compile=True, lps=1):
    def fill(self):
        for _ in range(count):
            self.record(Draw(draw(self.rng)))

    cls = aurora.compiled(type("Sampler", (aurora.LP,), {"on_start": fill}))
    return aurora.run(single(cls, lps), seed=7, workers=0, compile=compile).tables["Draw"]["value"].to_numpy()


def poisson(mean):
    return lambda x: sum(math.exp(k * math.log(mean) - mean - math.lgamma(k + 1)) for k in range(int(x) + 1))


def binomial(n, p):
    return lambda x: sum(math.comb(n, k) * p**k * (1 - p) ** (n - k) for k in range(int(x) + 1))


LAWS = {
    "random": (lambda rng: rng.random(), lambda x: x),
    "integers": (lambda rng: rng.integers(-3, 4), lambda x: (x + 4) / 7),
    "wide integers": (lambda rng: rng.integers(-(2**62), 2**63 - 1) / 2**62, lambda x: (x + 1) / 3),
    "uniform": (lambda rng: rng.uniform(2, high=6), lambda x: (x - 2) / 4),
    "exponential": (lambda rng: rng.exponential(2), lambda x: 1 - math.exp(-x / 2)),
    "normal": (lambda rng: rng.normal(1, scale=3), NormalDist(1, 3).cdf),
    "lognormal": (lambda rng: rng.lognormal(1, 2), lambda x: NormalDist(1, 2).cdf(math.log(x))),
    "triangular": (
        lambda rng: rng.triangular(0, 1, 4),
        lambda x: x * x / 4 if x < 1 else 1 - (4 - x) ** 2 / 12,
    ),
    "gamma": (lambda rng: rng.gamma(2, 3), lambda x: 1 - math.exp(-x / 3) * (1 + x / 3)),
    "thin gamma": (lambda rng: rng.gamma(0.5), lambda x: math.erf(math.sqrt(x))),
    "poisson": (lambda rng: rng.poisson(3), poisson(3)),
    "large poisson": (lambda rng: rng.poisson(250), poisson(250)),
    "binomial": (lambda rng: rng.binomial(10, 0.3), binomial(10, 0.3)),
    "large binomial": (lambda rng: rng.binomial(500, 0.9), binomial(500, 0.9)),
    "rare binomial": (lambda rng: rng.binomial(10**15, 3e-15), poisson(3)),
    "choice": (lambda rng: rng.choice((5, 6, 7)), lambda x: (x - 4) / 3),
    "weighted choice": (lambda rng: rng.choice(4, p=(1.0, 0.0, 3.0, 0.0)), lambda x: 0.25 if x < 2 else 1),
}


@pytest.mark.parametrize("law", LAWS)
def test_draws_follow_their_law_compiled_and_plain(law):
    draw, cdf = LAWS[law]
    values = sample(draw, COUNT)
    assert (sample(draw, 500, compile=False) == values[:500]).all()
    values = np.sort(values)
    # The tails are where a ziggurat goes wrong.
    for share in (1e-4, 1e-3, *np.linspace(0.02, 0.98, 25), 0.999, 0.9999):
        x = values[int(share * COUNT)]
        expected = min(cdf(x), 1)
        seen = np.searchsorted(values, x, side="right") / COUNT
        assert abs(seen - expected) <= 4.5 * math.sqrt(expected * (1 - expected) / COUNT) + 1e-9


def test_neighbouring_lps_have_unrelated_streams():
    firsts = sample(lambda rng: rng.random(), 2, lps=50_000)
    for lag in (1, 2, 4):
        assert abs(np.corrcoef(firsts[:-lag], firsts[lag:])[0, 1]) < 4 / math.sqrt(len(firsts))


def test_the_own_exp_is_accurate():
    exponents = sample(lambda rng: rng.normal(0, 150), 5000)
    assert sample(lambda rng: rng.lognormal(0, 150), 5000) == pytest.approx(
        np.exp(exponents), rel=5e-16, abs=0
    )


def test_streams_never_change():
    """Users' published results rest on this, on every platform and in every release."""

    class Everything(aurora.LP):
        def on_start(self):
            for draw, _ in LAWS.values():
                for _ in range(2000):
                    self.record(Draw(draw(self.rng)))
            self.send(self.id, 0.0, priority=3)

        def on_event(self):
            pass

    assert (
        aurora.run(single(Everything, 2), seed=2**70, workers=0).digest == "63fbaae76b78942769a2360f168f73af"
    )
