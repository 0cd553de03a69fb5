"""Package files, as people save and mistype them."""

import math
import shutil

import pytest
from processes import ROOT

from aurora.cli import packages
from aurora.host.config import ConfigError
from aurora.model.errors import ModelError

CLEAN = (ROOT / "simpkgs" / "Queue.ini").read_text()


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
