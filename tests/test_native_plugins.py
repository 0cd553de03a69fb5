"""Plugins in C, and their twins in Python."""

import os
import pickle
import shutil
import subprocess
from typing import NamedTuple

import pytest
import ring
from models import answer, rows, single
from processes import ROOT
from test_plugins import RUN, on_a_shaky_grid, totals

import aurora
from aurora import ModelError
from aurora.grid.request import check
from aurora.model.platforms import detected

pytestmark = pytest.mark.skipif(not (shutil.which("cc") and shutil.which("make")), reason="needs cc and make")
INCLUDE = ROOT / "aurora/include"

SOURCE = r"""
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "aurora.h"

typedef struct { double mean, luck; int count; double due[64]; } desk;

static void initialize(aurora_client *c, void *state) {
    desk *self = (desk *)state;
    FILE *file = fopen(aurora_input_file(c, "bias.txt"), "r");
    if (fscanf(file, "%lf", &self->luck) != 1 || aurora_parameter(c, "absent")) aurora_fail(c, "bad input");
    fclose(file);
    self->mean = atof(aurora_parameter(c, "mean"));
    self->luck += aurora_normal(c, 0, 1);
    AURORA_RECORD(c, "Left: luck, size", self->luck, -1.0);
    aurora_send_message(c, aurora_unit(c), aurora_uniform(c, 1, 2), NULL, 0);
}

static void run(aurora_client *c, void *state) {
    desk *self = (desk *)state;
    static const char zeros[40] = {0};
    while (aurora_can_run(c)) {
        double time;
        if (aurora_get_next_message_timestamp(c, &time)) {
            AURORA_RECORD(c, "Left: luck, size", self->luck, (double)aurora_get_next_message(c).size);
            self->due[self->count++] = time + aurora_exponential(c, self->mean);
        } else if (self->count) {
            int64_t to = aurora_integers(c, 0, c->units);
            self->count--;
            aurora_send_message(c, to, aurora_now(c) + 1, zeros, (size_t)aurora_integers(c, 0, 40));
            AURORA_TALLY(c, "draws", aurora_random(c));
        }
        AURORA_LEVEL(c, "due", self->count);
        aurora_inc_event_counter(c, 1);
        time = self->count ? self->due[self->count - 1] : INFINITY;
        aurora_set_next_event_time(c, fmax(time, aurora_now(c)));
    }
}

#define HELD (*(desk **)state)
static void make(aurora_client *c, void *state) { initialize(c, HELD = (desk *)calloc(1, sizeof(desk))); }
static void run_held(aurora_client *c, void *state) { run(c, HELD); }
static void pack(aurora_client *c, void *state) {
    aurora_random(c); /* It must not move the stream. */
    aurora_write_state(c, HELD->due, HELD->count * sizeof(double));
}
static void unpack(aurora_client *, void *state, const void *data, size_t size) {
    memcpy(HELD->due, data, size);
    HELD->count = (int)(size / sizeof(double));
}
static void release(void *state) { free(HELD); }

static void blunder(aurora_client *c, void *) {
    while (aurora_can_run(c)) switch (atoi(aurora_parameter(c, "how"))) {
        case 0: aurora_fail(c, "out of {cheese}"); aurora_set_sim_time(c, 9); break;
        case 1: aurora_send_message(c, 7, 1, NULL, 0); aurora_fail(c, "later"); break;
        case 2: aurora_get_next_message(c); break;
        case 3: AURORA_RECORD(c, "Row: time", 1.0); break;
        case 4: AURORA_RECORD(c, "Row: a, b", 1.0); break;
        default: aurora_exponential(c, -1);
    }
}

AURORA_PLUGINS(
    {"Raw", sizeof(desk), initialize, run, NULL, NULL, NULL, NULL},
    {"Held", sizeof(desk *), make, run_held, NULL, pack, unpack, release},
    {"Blunder", 0, NULL, blunder, NULL, NULL, NULL, NULL},
    {"Lopsided", 0, NULL, blunder, NULL, pack, NULL, NULL})
"""


class Left(NamedTuple):
    luck: float
    size: float


class Desk(aurora.PDESPlugin):
    mean: float
    due: list = []

    def app_initialize(self):
        client = self.client
        self.luck = float(client.input_files["bias.txt"].read_text()) + client.rng.normal()
        client.record(Left(self.luck, -1))
        client.send_message(client.unit, client.rng.uniform(1, 2), b"")

    def app_run(self):
        client, rng = self.client, self.client.rng
        while client.can_run():
            if (time := client.get_next_message_timestamp()) is not None:
                client.record(Left(self.luck, len(client.get_next_message().data)))
                self.due.append(time + rng.exponential(self.mean))
            elif self.due:
                self.due.pop()
                client.send_message(rng.integers(client.units), client.now + 1, bytes(rng.integers(40)))
                client.tally("draws", rng.random())
            client.level("due", len(self.due))
            client.inc_event_counter()
            client.set_next_event_time(max(self.due[-1], client.now) if self.due else None)


class Relay(aurora.PDESPlugin):
    def app_run(self):
        client = self.client
        has_message = client.get_next_message_timestamp() is not None
        data = client.get_next_message().data if has_message else bytes(8)
        client.send_message((client.unit + 1) % client.units, client.now + 1, data)
        client.inc_event_counter(has_message)


def build(folder, source, compiler="cc"):
    file = folder / ("trial.c" if compiler == "cc" else "trial.cpp")
    file.write_text(source)
    flags = ["-shared", "-fPIC", "-Wall", "-Wextra", "-pedantic", "-Werror", f"-I{INCLUDE}"]
    subprocess.run([compiler, *flags, "-o", folder / "libtrial.so", file], check=True)
    return {detected(): folder / "libtrial.so"}


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    if not shutil.which("c++"):
        pytest.skip("needs c++")
    return build(tmp_path_factory.mktemp("trials"), SOURCE, "c++")


@pytest.fixture(scope="module")
def libring(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ring")
    for name in ("ring.c", "Makefile"):
        shutil.copy(ROOT / "plugins" / name, folder)
    subprocess.run(["make", f"INCLUDE={INCLUDE}", "CFLAGS=-Wall -pedantic -Werror"], cwd=folder, check=True)
    return next(folder.glob("libring.*"))


def test_the_c_ring_equals_the_python_ring(libring):
    model = single(aurora.native_plugin({detected().upper(): libring}), 6)
    result = aurora.run(model, until=20.0, workers=2)
    assert rows(result, "Seen") == [(20.0, unit, 19, 190) for unit in range(6)]
    assert answer(result) == answer(aurora.run(single(ring.Ring, 6), until=20.0, workers=0))
    assert totals(model, [5.0], until=20.0) == (6 * 19, 6 * 20, 6 * 16)


def test_leases_may_hold_different_plugins(libring):
    model = single(aurora.native_plugin({detected(): libring}), 3)
    model.add(Relay, 4)
    result = on_a_shaky_grid(model, **RUN)
    assert result.events == 7 * 119
    assert answer(result) == answer(aurora.run(model, workers=0, **RUN))


@pytest.mark.parametrize("name", ["Raw", "Held"])
def test_draws_and_own_events_equal_pythons(trials, name, tmp_path):
    (tmp_path / "bias.txt").write_text("0.25")
    means = aurora.each([0.5 + unit / 3 for unit in range(7)])
    twin, model = (single(cls, 7, mean=means) for cls in (Desk, aurora.native_plugin(trials, name)))
    for each in (twin, model):
        each.attach(tmp_path / "bias.txt")
    expected = answer(aurora.run(twin, workers=0, **RUN))
    assert expected[0] > 300
    assert answer(aurora.run(model, workers=0, **RUN)) == expected
    assert answer(on_a_shaky_grid(model, **RUN)) == expected


@pytest.mark.parametrize(
    ("how", "message"),
    list(enumerate(["out of {cheese}", "only 2 LPs", "no message", "reserved", "each column", "a scale"])),
)
def test_the_first_broken_rule_is_a_model_error(trials, how, message):
    with pytest.raises(ModelError, match=rf"Blunder \(LP 0\) failed at time 0.0: .*{message}"):
        aurora.run(single(aurora.native_plugin(trials, "Blunder"), 2, how=how), workers=0)


@pytest.mark.parametrize(
    ("name", "message"), [(None, "Raw, Held"), ("Desk", "named Desk; it has Raw"), ("Lopsided", "or neither")]
)
def test_the_class_name_must_pick_a_sound_plugin(trials, name, message):
    with pytest.raises(ModelError, match=message):
        aurora.run(single(aurora.native_plugin(trials, name)), workers=0)


def test_a_model_for_other_systems_packs_without_bytecode(libring):
    request = check(single(aurora.native_plugin({"Plan9-mips": libring}), 4, hop=1), out=os.devnull)
    request.compile(lambda _: None)
    parcel = request.standing_job().parcel
    assert not parcel.has_bytecode
    assert pickle.loads(parcel.model).program.platforms == ["Plan9-mips"]
    assert check(single(ring.Ring)).program.platforms is None


def test_a_library_that_cannot_run_here_is_an_import_error(libring, tmp_path):
    def refused(libraries, message):
        model = single(aurora.native_plugin(libraries))
        with pytest.raises(ImportError, match=f"{detected()}.*{message}"):
            check(model).program.load_libraries()
        with pytest.raises(ModelError, match=message):
            aurora.run(model, workers=0)

    refused({"Plan9-mips": libring}, "it has Plan9-mips")
    refused({detected(): __file__}, "test_native_plugins")
    refused(build(tmp_path, "int nothing;"), "lists no plugins")
    future = '#include "aurora.h"\n#undef AURORA_ABI\n#define AURORA_ABI 99\nAURORA_PLUGINS({0})\n'
    refused(build(tmp_path, future), "ABI 99")
