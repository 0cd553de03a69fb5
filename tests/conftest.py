import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from lab import Lab

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT / "plugins"))
os.environ.setdefault("AURORA_CACHE", str(ROOT / ".aurora_cache"))

# Other tests would look like the machine's owner.
os.environ["AURORA_DEDICATED"] = "1"

# Children would inherit an ignored Ctrl-C. A preexec_fn cannot mend that, as gRPC may abort after a fork.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "quick", max_examples=150, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("quick"), max_examples=5000, derandomize=False)
settings.load_profile("quick")


# Those that take longest, mostly because they start many processes.
LONG_SUITES = (
    "chaos check daemons dashboard fuzzing installing mayhem namespaces one_answer pool resuming "
    "standing_grid sweeps_on_grids"
)


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help=f"also run the suites {LONG_SUITES}")


def pytest_ignore_collect(collection_path, config):
    """A suite that is named on the command line always runs."""
    is_long = collection_path.stem.removeprefix("test_") in LONG_SUITES.split()
    return (is_long and not config.getoption("long")) or None


def pytest_configure(config):
    from aurora.kernel import native

    # Once, before the tests' processes would each do it.
    native.core()


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("AURORA_HOME", str(tmp_path / "home"))


@pytest.fixture(params=[True, False], ids=["compiled", "plain"])
def compile(request):
    return request.param


@pytest.fixture
def lab(tmp_path):
    with Lab(tmp_path) as lab:
        yield lab
