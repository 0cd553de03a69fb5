"""Package files, as people save and mistype them."""

import math
import shutil

import pytest
from processes import ROOT

import aurora
from aurora.cli import packages
from aurora.grid.request import check
from aurora.host.config import ConfigError
from aurora.model.errors import ModelError
from aurora.protocol.runs import Needs

CLEAN = "[Broker]\nIP = 127.0.0.1\nPort = 7470\n\n" + (ROOT / "simpkgs" / "Queue.ini").read_text()


@pytest.fixture
def load(tmp_path):
    for folder in ("simpkgs", "plugins"):
        shutil.copytree(ROOT / folder, tmp_path / folder)

    def load(text, encoding="utf-8"):
        (tmp_path / "simpkgs" / "Queue.ini").write_bytes(text.encode(encoding))
        package = packages.load(tmp_path / "simpkgs" / "Queue.ini")
        model = package.arguments.pop("model")
        return package, model.size, model.groups[0].values["batch_length"]

    return load


def test_every_key_reaches_the_run(load):
    extra = "Workers = 3\nSampleEvery = .5\nBeginTime = 1e1\nEndTime = inf"
    package, size, batch = load(CLEAN.replace("EndTime = 50000", "").replace("BeginTime = 0", extra))
    assert (package.id, package.broker.endpoint, size, batch) == ("Queue", "tcp://127.0.0.1:7470", 1024, 2500)
    assert package.arguments == {
        "until": math.inf,
        "seed": 1,
        "workers": 3,
        "units": 16,
        "sync": "conservative",
        "start": 10,
        "warmup": 2500,
        "sample_every": 0.5,
    }


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\nSeed", "\n    Seed").replace(" = ", "\t=\t"),
        CLEAN.replace("[SimPkg]", "[simpkg]").replace("EndTime", "end_time").replace("PDES", "pdes"),
        CLEAN.replace("50000", "50_000  ; long enough").replace("Seed = 1", "Seed = 01 # lucky"),
        CLEAN.replace("../plugins/torus.py", '"..\\plugins\\torus.py"').replace(".toml", ".toml,"),
    ],
)
def test_other_spellings_read_the_same(load, text):
    assert load(text) == load(CLEAN)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("EndTime", "EndTim", "did you mean EndTime"),
        ("50000", "50,000", "EndTime cannot be '50,000'"),
        ("WorkUnits = 16", "WorkUnits = 0", "WorkUnits cannot be '0'"),
        ("Seed = 1", "Seed = 1\nseed = 2", "seed is given twice"),
        ("Seed = 1", "Seed", "line"),
        ("[Library]", "[Libary]", r"\[Libary\] is not a section.*did you mean \[Library\]"),
        ("Any = ../plugins/torus.py", "", r"\[Library\] needs Any"),
        ("torus.py", "missing.py", "Any is .*missing.py, which does not exist"),
        ("torus.toml", "missing.toml", "missing.toml, which does not exist"),
        ("torus.toml", "PHOLD.ini", "PHOLD.ini: "),
        ("torus.py", "phold.py", "takes input_files"),
        ("CONSERVATIVE", "EAGER", "TimeManagement cannot be .*AUTO, CONSERVATIVE"),
        ("BatchLength", "Batches", "Batches is not a key"),
    ],
)
def test_a_mistake_is_named(load, old, new, words):
    with pytest.raises((ConfigError, ModelError), match=words):
        load(CLEAN.replace(old, new))


def test_another_encoding_is_named(load):
    with pytest.raises(ConfigError, match="save it as UTF-8"):
        load(CLEAN, "utf-16")


PLUGINS = """
import aurora

class Base(aurora.PDESPlugin):
    step: float = 1.0

    def app_initialize(self):
        for name, path in self.client.input_files.items():
            self.client.tally(name, float(path.read_text()))
        self.client.send_message((self.client.unit + 1) % self.client.units, self.client.now + self.step, b"")

    def app_run(self):
        while self.client.get_next_message_timestamp() is not None:
            self.client.tally(type(self).__name__, self.client.get_next_message().time)

class First(Base):
    pass
"""
PACKAGE = """
class Plan(aurora.SimPkg):
    extra: int = 0

    def app_initialize(self):
        self.work_units += self.extra + len(self.input_files)

    def create_connection_matrix(self):
        return [[2.0] * self.work_units] * self.work_units
"""


@pytest.fixture
def plugin_package(tmp_path):
    def load(keys, source=PLUGINS, library="Any = code.py"):
        for name, text in {"code.py": source, "plan.py": "import aurora" + PACKAGE, "in.txt": "4"}.items():
            (tmp_path / name).write_text(text)
        (tmp_path / "p.ini").write_text(f"[Library]\n{library}\n[SimPkg]\nWorkUnits = 3\n{keys}")
        return packages.load(tmp_path / "p.ini")

    return load


def means(package):
    summary = aurora.run(**package.arguments | {"workers": 0}).summary
    return {name: (tally.count, tally.mean) for name, tally in summary.items()}


def test_a_plugins_keys_reach_its_units(plugin_package):
    package = plugin_package("BeginTime = 10\nInputFiles = in.txt\n[Parameters]\nStep = 2.5")
    assert means(package) == {"First": (3, 12.5), "in.txt": (3, 4.0)}
    assert means(plugin_package("EndTime = 1")) == {}
    assert means(plugin_package("LibraryClassName = Base")) == {"Base": (3, 1.0)}


@pytest.mark.parametrize(("keys", "source"), [("PackageFile = plan.py", PLUGINS), ("", PLUGINS + PACKAGE)])
def test_a_package_class_sets_the_units_and_their_lookahead(plugin_package, keys, source):
    package = plugin_package(f"{keys}\nInputFiles = in.txt\n[Parameters]\nExtra = 2\nStep = 2", source)
    assert means(package)["First"] == (6, 2.0)
    with pytest.raises(ModelError, match="lookahead is 2"):
        means(plugin_package(keys, source))


def test_lookahead_stands_in_for_a_matrix(plugin_package):
    with pytest.raises(ModelError, match=r"lookahead is 1\.5"):
        means(plugin_package("Lookahead = 1.5"))


def test_requirements_reach_the_proxy(plugin_package):
    package = plugin_package(
        "Memory=2\nDeadline=30\nWhetstone=4\nDhrystone=5", library="darwin-ARM64 = code.py"
    )
    job = check(**package.arguments, needs=package.needs).standing_job()
    assert job.package("a").needs == Needs(["Darwin-arm64"], 2 << 20, 30, 4, 5)


@pytest.mark.parametrize(
    ("keys", "library", "words"),
    [
        ("LibraryClassName = Frist", None, "no PDESPlugin of that name; did you mean First"),
        ("Type = TASK-PARALEL", None, "did you mean TASK-PARALLEL"),
        ("Type = task parallel", None, r"\[SimPkg\] needs Capability"),
        ("OutputFiles = a", None, "OutputFiles is not for a package of Type PDES"),
        ("Type = TASK-PARALLEL\nEndTime = 3", None, "EndTime is not for a package of Type TASK-PARALLEL"),
        ("[Parameters]\nStop = 1", None, "did you mean step"),
        ("", "Linux-x68_64 = code.py", "did you mean Linux-x86_64"),
        ("", "Any = code.py\nLinux-x86_64 = in.txt", "one Python file, or else a native library"),
    ],
)
def test_a_mistake_in_a_plugins_package_is_named(plugin_package, keys, library, words):
    with pytest.raises(ConfigError, match=words):
        plugin_package(keys, library=library or "Any = code.py")


def test_rival_plugins_need_a_class_name(plugin_package):
    with pytest.raises(ConfigError, match="LibraryClassName is needed, to pick one of Base, First, Second"):
        plugin_package("", PLUGINS + "class Second(Base): pass")


@pytest.mark.parametrize(
    ("base", "name", "hook"),
    [
        (aurora.PDESPlugin, "AppPackState", "app_pack_state"),
        (aurora.PDESPlugin, "app_initialise", "app_initialize"),
        (aurora.TaskParallelPlugin, "app_postrun", "app_post_run"),
        (aurora.SimPkg, "CreateConnectionMatrix", "create_connection_matrix"),
    ],
)
def test_a_misspelt_hook_is_refused(base, name, hook):
    with pytest.raises(ModelError, match=f"Mine.{name} would never be called; did you mean {hook}"):
        type("Mine", (base,), {name: lambda self: None})
