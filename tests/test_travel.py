"""A default run moves to a grid halfway. Whatever the model's code and state are like, that must not show."""

import textwrap

import pytest
from processes import call

LIBRARY = """
    import dataclasses, sys, threading
    import numpy as np
    import aurora

    class Mode:
        pass

    @dataclasses.dataclass
    class Settings:
        gap: float = 1.0
        tags: list = dataclasses.field(default_factory=list)

    class Guarded:
        def __init__(self):
            self.lock = threading.Lock()

    IDLE, FAST, SETTINGS, GUARDED = object(), Mode(), Settings(), Guarded()
    MODES = {"fast": FAST}

    class Ticker(aurora.LP):
        def on_start(self):
            self.prepare()
            self.send(self.id, 1.0)

        def on_tick(self):
            self.tally("as expected", self.is_as_expected())
            self.send(self.id, 1.0)

        def prepare(self):
            pass

    class Identities(Ticker):
        first: object = IDLE

        def prepare(self):
            self.held = IDLE, MODES["fast"], SETTINGS, GUARDED

        def is_as_expected(self, mode=FAST):
            same = all(a is b for a, b in zip(self.held, (IDLE, FAST, SETTINGS, GUARDED)))
            same = same and self.first is IDLE and mode is FAST
            return same and SETTINGS.gap == 2 and Settings().tags == []

    class Views(Ticker):
        def prepare(self):
            self.whole = np.zeros((2, 3))
            self.column = self.whole[::-1, 1]

        def is_as_expected(self):
            self.column[0] += 1
            return self.whole[1, 1] == self.now

    class LateImport(Ticker):
        def is_as_expected(self):
            import parameters
            return parameters.RATE == 3

    class ByName(Ticker):
        def is_as_expected(self):
            import parameters
            return getattr(parameters, "RA" + str("TE")) == 3

    class Replaced(Ticker):
        def is_as_expected(self):
            return False

    class LaterUnpicklable(Ticker):
        def is_as_expected(self):
            self.lock = threading.Lock()
            return True
"""
DRIVER = """
    import sys
    import aurora, library, parameters
    from aurora.grid import running

    running.WORKER_START_SECONDS, running.Outgrowing.leases = 0.0, lambda *_: 2
    parameters.RATE, library.SETTINGS.gap = 3, 2.0
    library.Replaced.is_as_expected = lambda self: True
    model = aurora.Model(1.0)
    model.add(getattr(library, sys.argv[1]), 2)
    result = aurora.run(model, 501)
    print(result.summary["as expected"].total, result.stats["clients_used"] > 0)
"""


def run(folder, cls, parameters="RATE = 1"):
    for name, text in {"library": LIBRARY, "driver": DRIVER, "parameters": parameters}.items():
        (folder / f"{name}.py").write_text(textwrap.dedent(text))
    return call("python", "driver.py", cls, cwd=folder).split()


@pytest.mark.parametrize("cls", ["Identities", "Views", "LateImport", "ByName", "Replaced"])
def test_the_move_does_not_show(tmp_path, cls):
    assert run(tmp_path, cls) == ["1000.0", "True"]


def test_state_that_cannot_travel_stays(tmp_path):
    assert run(tmp_path, "LaterUnpicklable") == ["1000.0", "False"]


def test_a_file_that_clients_cannot_import_stays(tmp_path):
    assert run(tmp_path, "LateImport", "import sys; RATE = 1; assert 'driver' in sys.argv[0]") == [
        "1000.0",
        "False",
    ]


@pytest.mark.parametrize("decorator", ["", "@aurora.compiled"])
def test_an_error_in_a_script_has_the_scripts_line(tmp_path, decorator):
    script = f"""
        import aurora
        {decorator}
        class Broken(aurora.LP):
            def on_start(self):
                self.send(5, 1.0)
        model = aurora.Model(1.0)
        model.add(Broken)
        aurora.run(model, workers=1)
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    assert 'script.py", line 6\n    self.send(5, 1.0)' in call(
        "python", "script.py", cwd=tmp_path, fails=True
    )
