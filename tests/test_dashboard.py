"""The dashboard: in a real browser, and as other programs meet it."""

import io
import json
import os
import re
import shutil
import urllib.error
import urllib.request
import zipfile

import pyarrow.parquet
import pytest
from models import single
from playwright.sync_api import expect, sync_playwright
from processes import eventually
from prometheus_client.parser import text_string_to_metric_families
from simulated import Grid

import aurora
from aurora.grid import overview

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
QUIET = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
MARKUP = "<img src=x onerror=alert(1)>"
# It dawdles until the test lets it go.
MODEL = """
import os, time
from typing import NamedTuple
import aurora

class Beat(NamedTuple):
    size: float
    note: str

class Drum(aurora.LP):
    def on_start(self):
        self.send(self.id, 1.0)

    def on_beat(self):
        time.sleep(0 if os.path.exists(GATE) else 0.02 * (1 + self.id // 2))
        self.record(Beat(self.rng.random(), "=1+1"))
        self.tally("beats", 1)
        self.send((self.id + 1) % 4, 1.0)

model = aurora.Model(1.0)
model.add(Drum, 4)
"""


@pytest.fixture
def link(lab):
    process = lab.up(dashboard=True)
    return re.search(r"Open (\S+)", process.said())[1]


@pytest.fixture
def page():
    if CHROMIUM is None:
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        page, errors = browser.new_page(viewport={"width": 1200, "height": 900}), []
        page.set_default_timeout(120_000)
        expect.set_options(timeout=120_000)
        page.on("pageerror", lambda error: errors.append(error))
        page.on(
            "dialog", lambda dialog: dialog.accept() if dialog.type == "confirm" else errors.append(dialog)
        )
        page.on("request", lambda request: "//127.0.0.1:" in request.url or errors.append(request.url))
        yield page
        browser.close()
    assert errors == []


def upload(page, path, **fields):
    page.click("#open-upload")
    page.set_input_files("#pick-folder" if path.is_dir() else "#pick-files", path)
    for name, value in fields.items():
        (page.select_option if name == "source" else page.fill)(f"#upload [name={name}]", value)
    page.click("#send")


def download(page, label):
    with page.expect_download() as waiting:
        page.get_by_role("button", name=label).click()
    return waiting.value.path().read_bytes()


def test_upload_watch_through_a_killed_client_and_download(lab, link, page):
    (lab.folder / "drums.py").write_text(MODEL.replace("GATE", repr(str(lab.folder / "gate"))))
    clients = [lab.start("a2client", keys="Cores = 1") for _ in range(2)]
    page.goto(link)
    expect(page.locator("#totals")).to_contain_text("2 clients")
    assert "token" not in page.url
    upload(page, lab.folder / "drums.py", id=MARKUP, until="5000", workers="2")
    expect(page.locator("#run-name")).to_have_text(MARKUP)
    expect(page.locator("#remarks")).to_contain_text(
        re.compile("units 2 to 3 on .*: computing takes 1.[2-9] times")
    )
    expect(page.locator("#figures")).to_contain_text(re.compile("Time left[0-9]+ "))

    clients[0].kill()
    expect(page.locator("#timeline .lost")).to_have_count(1)
    expect(page.locator("#clients")).to_contain_text("missing")
    page.get_by_role("button", name="Pause").click()
    expect(page.locator("#runs")).to_contain_text("paused")
    (lab.folder / "gate").touch()
    page.get_by_role("button", name="Resume").click()

    expect(page.locator("#count")).to_have_text("19,996 rows")
    expect(page.locator("#plot .line")).to_have_count(1)
    lab.call("aurora", "run", "drums.py", "--until", 5000, "--workers", 0, "--out", "alone")
    alone = pyarrow.parquet.read_table(lab.folder / "alone" / "Beat.parquet")
    assert pyarrow.parquet.read_table(io.BytesIO(download(page, "Parquet"))) == alone
    assert download(page, "CSV").splitlines()[1].endswith(b',"\'=1+1"')
    assert zipfile.ZipFile(io.BytesIO(download(page, "Download all"))).namelist() == [
        "Beat.parquet",
        "result.json",
    ]
    page.get_by_role("button", name="Delete").click()
    expect(page.locator("#runs")).to_contain_text("No runs yet")


def test_errors_show_as_text_and_a_folder_can_be_uploaded_and_cancelled(lab, link, page):
    page.goto(link.partition("#")[0])
    page.fill("[name=token]", link.partition("=")[2])
    page.get_by_role("button", name="Open").click()
    (lab.folder / "bad.py").write_text(f"raise ValueError({MARKUP!r})")
    upload(page, lab.folder / "bad.py")
    expect(page.locator("#upload-error")).to_contain_text(f'ValueError: {MARKUP}\n  File "bad.py", line 1')
    page.click("#close-upload")

    for name in ("simpkgs", "plugins"):
        shutil.copytree(lab.folder / name, lab.folder / "samples" / name)
    upload(page, lab.folder / "samples", source="samples/simpkgs/TestSimPkg.ini")
    expect(page.locator("#remarks")).to_have_text("Waiting for a client")
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#runs")).to_contain_text("cancelled")

    class Doomed(aurora.LP):
        def on_start(self):
            raise KeyError(MARKUP)

    lab.start("a2client", keys="")
    aurora.submit(single(Doomed), id="doomed")
    page.get_by_role("link", name="doomed").click()
    expect(page.locator("#failure")).to_contain_text(f"KeyError: '{MARKUP}'")
    assert page.locator("main img").count() == 0


def test_a_thousand_clients_can_be_seen_and_searched(link, page):
    grid = Grid(1000)
    grid.run_for(0.6)
    found = overview.plain(grid.survey()) | {"broker": "simulated", "has_broker": True}
    page.route("**/api/grid*", lambda route: route.fulfill(json=found))
    page.goto(link)
    expect(page.locator("#swarm i")).to_have_count(1000)
    expect(page.locator("#clients")).to_contain_text("and 900 more")
    page.fill("#client-filter", "client99")
    expect(page.locator("#clients tbody tr")).to_have_count(11)


def fetch(link, path, token=True, **options):
    url, _, secret = link.partition("#token=")
    headers = {"Authorization": f"Bearer {secret if token is True else token}"} if token else {}
    request = urllib.request.Request(url + path, headers=headers | options.pop("headers", {}), **options)
    try:
        response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, response.headers, response.read().decode()


def test_nothing_is_shown_or_done_without_the_token(link):
    class Idle(aurora.LP):
        pass

    run = aurora.submit(single(Idle), id='a "run"')
    for token in (None, "wrong"):
        for path in ("api/grid", "api/run", "api/result", "api/table", "api/plot", "metrics"):
            assert fetch(link, path, token)[0] == 401
        for path in ("api/order?verb=remove&id=a+%22run%22", "api/upload", "api/ticket"):
            assert fetch(link, path, token, method="POST")[0] == 401
    status, headers, _ = fetch(
        link, "api/order", None, method="OPTIONS", headers={"Origin": "http://other.test"}
    )
    assert (status, headers["Access-Control-Allow-Origin"], fetch(link, "download/guess")[0]) == (
        405,
        None,
        404,
    )
    assert "frame-ancestors 'none'" in fetch(link, "", None)[1]["Content-Security-Policy"]
    assert os.stat(os.path.join(os.environ["AURORA_HOME"], "dashboard.token")).st_mode & 0o077 == 0

    assert run.status().state == "waiting"
    samples = [
        each
        for family in text_string_to_metric_families(fetch(link, "metrics")[2])
        for each in family.samples
    ]
    values = {(each.name, *each.labels.values()): each.value for each in samples}
    assert (
        values["aurora_up",],
        values["aurora_runs", "waiting"],
        values["aurora_run_events", 'a "run"'],
    ) == (1, 1, 0)


def test_an_uploaded_name_cannot_leave_its_folder(link):
    part = '--b\r\nContent-Disposition: form-data; name="{}"{}\r\n\r\n{}\r\n'.format
    body = part("source", "", "../m.py") + part("files", '; filename="../m.py"', "x = 1") + "--b--\r\n"
    answer = fetch(
        link, "api/upload", data=body.encode(), headers={"Content-Type": "multipart/form-data; boundary=b"}
    )
    assert "leads out of the package" in json.loads(answer[2])["error"]


def test_a_dashboard_of_its_own_outwaits_its_grid_and_keeps_to_loopback(lab):
    assert "needs --cert and --key" in lab.call("aurora", "dashboard", "--listen", "192.0.2.1:0", fails=True)
    process = lab.start("aurora", "dashboard", "--grid", f"127.0.0.1:{lab.port}", "--listen", "127.0.0.1:0")
    link = eventually(lambda: re.search(r"Open (\S+)\n", process.said()))[1]
    assert "no broker answers" in fetch(link, "api/grid")[2] and "aurora_up 0.0" in fetch(link, "metrics")[2]
    lab.up()
    eventually(lambda: "aurora_up 1.0" in fetch(link, "metrics")[2])


def test_results_outwait_an_absent_store_and_an_emptied_cache_and_hold_nothing_up(lab, monkeypatch):
    class Idle(aurora.LP):
        pass

    for program in ("a2broker", "a2proxy", "a2msgsrv", "a2client"):
        lab.start(program, keys="")
    store = lab.start("a2statesrv", keys="")
    digest = aurora.submit(single(Idle), id="idle", grid=f"127.0.0.1:{lab.port}").result().digest
    monkeypatch.setenv("AURORA_CACHE", str(lab.folder / "cache"))
    process = lab.start("aurora", "dashboard", "--listen", "127.0.0.1:0")
    link = eventually(lambda: re.search(r"Open (\S+)\n", process.said()))[1]
    store.kill()
    assert (fetch(link, "api/result?id=idle")[0], fetch(link, "api/grid")[0]) == (202, 200)
    lab.start("a2statesrv", keys="")
    eventually(lambda: digest in fetch(link, "api/result?id=idle")[2])
    shutil.rmtree(lab.folder / "cache")
    eventually(lambda: fetch(link, "api/ticket?id=idle", method="POST")[0] == 200)
