"""The HTML report and the plugin; in headless Chromium, also MLflow's and Airflow's pages."""

import io
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from html import unescape
from urllib.parse import quote

import pytest
from rich.console import Console

from enginesweep.airflow.rest import Deployment
from enginesweep.host import settings
from enginesweep.host.processes.ports import free_port
from enginesweep.report import html, results
from enginesweep.steps.compare.task import Question, compare
from enginesweep.steps.publish import task as publish_task
from support.project import CLI, ROOT, wait_until
from support.written_nights import level, night, text_of

HOSTILE = "</script><img src=x onerror=alert(1)><a href='//x'>y</a>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


def charts_of(page):
    found = re.findall(r'aria-label="([^"]+)"[^>]*><script[^>]*>(.*?)</script>', page)
    return {unescape(name): json.loads(figure) for name, figure in found}


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = browser.new_page(viewport={"width": 1400, "height": 1000})
        page.set_default_timeout(120_000)
        yield page
        browser.close()


@pytest.mark.slow
def test_a_runs_report_tells_the_decision_first_and_then_the_rest(project):
    server = {"kind": "file", "path": "values.yaml", "set": {"tpot": "{tpot}"}}
    (project.folder / "values.yaml").write_text("tpot: 20\n")
    keys = {
        "workload": {"concurrency": [1, 2], "requests": 2},
        "goal": {"limits": {"ttft_min_ms": 900}},
    }
    project.write(project.by_speed([20], baseline={"tpot": 20}), **keys).sweep()
    space = project.by_speed([20, 2, -1], baseline={"tpot": 20}, usd_per_hour=2)
    run = project.run_trials(project.write(space, promote={"servers": [server]}, **keys).start())
    assert "Not finished" in text_of(publish_task.page(run))
    run = project.sweep()
    text, charts = text_of(page := publish_task.page(run)), charts_of(page)

    in_order = ["Proposed: tpot=2", run.outcome().reason, "Throughput against latency", "2 USD/h"]
    in_order += ["Curves by load", "Which options mattered", "Why each loser lost", "(baseline)"]
    in_order += ["less throughput", "out of memory", "Config diff", "-tpot: 20 +tpot: 2"]
    assert re.search(".*".join(map(re.escape, in_order)), text), text
    front = charts["Throughput against latency"]
    assert [trace["text"] for trace in front["data"][2:]] == [["<b>best</b>"], ["<b>baseline</b>"]]
    assert front["layout"]["shapes"][0]["x0"] == 900
    best, champion, _ = charts["The champion's score by run"]["data"]
    assert len(champion["y"]) == 2
    assert best["y"][-1] > 2 * champion["y"][-1]


def test_the_terminal_and_the_report_give_a_traces_speed_as_a_rate(project):
    def replayed(tokens_per_s, speed):
        load = {"concurrency": None, "request_rate": 3 * speed, "speed": speed}
        return [level(tokens_per_s).model_copy(update=load)]

    run = night(project, {"a": replayed(100, 2), "b": replayed(200, 4.13)})
    terminal = Console(file=io.StringIO(), width=999)
    results.show(results.Results(run, run.outcome(), None), terminal)
    page = text_of(publish_task.page(run))

    said = "In w1, the load x4.13 is 12.39 requests/s. The trace's own pace, x1, is 3.00 requests"
    assert said in terminal.file.getvalue()
    assert said in page
    assert "tag=b at 12.39 requests/s" in page


def hostile_report(folder):
    lines = [f"{HOSTILE}\t{HOSTILE}{n % 2}\t{n + 1}\t{9**n}\t{9**n}\t2" for n in range(4)]
    header = f"model\t{HOSTILE}\tusers\ttokens/s\ttpot_p50_ms\tusd_per_hour"
    (file := folder / "sheet.tsv").write_text("\n".join([header, *lines]))
    return html.of_comparison(compare(Question([str(file)], limits={"tpot_p50_ms": 100})))


def test_text_from_a_sheet_stays_text(tmp_path):
    report = hostile_report(tmp_path)
    assert "<img" not in report
    assert HOSTILE in text_of(report)
    assert "<a" not in json.dumps(charts_of(report))  # Plotly would make a link of it.


def test_the_plugin_loads_once_and_imports_nothing_of_weight(tmp_path):
    code = (
        "import sys, airflow.sdk.plugins_manager as manager\n"
        "from airflow.listeners import hookimpl\n"
        "from airflow.sdk import BaseOperatorLink\n"
        "before = set(sys.modules)\n"
        "import enginesweep.airflow.plugin as entry, runpy\n"
        f"runpy.run_path({str(ROOT / 'plugins/enginesweep_plugin.py')!r})\n"
        "print(entry.Plugin, *sorted(set(sys.modules) - before))"
    )
    env = os.environ | {"AIRFLOW_HOME": str(tmp_path)}
    env["AIRFLOW__CORE__PLUGINS_FOLDER"] = str(ROOT / "plugins")
    output = subprocess.check_output([sys.executable, "-c", code], env=env, text=True)
    second_copy, *modules = output.splitlines()[-1].split()
    assert second_copy == "None"
    assert {name.split(".")[0] for name in modules} - sys.stdlib_module_names == {"enginesweep"}
    assert len(modules) < 12


@pytest.mark.slow
def test_a_report_draws_offline_and_runs_nothing_from_a_sheet(page, tmp_path):
    (file := tmp_path / "report.html").write_text(hostile_report(tmp_path))
    events = []
    for event in ("request", "dialog", "pageerror", "console"):
        page.on(event, lambda what: events.append(getattr(what, "url", what)))
    page.context.set_offline(True)
    page.set_viewport_size({"width": 400, "height": 900})
    page.emulate_media(color_scheme="dark")
    page.goto(file.as_uri())
    page.wait_for_selector("body[data-drawn]")
    assert events == [file.as_uri()]
    assert page.locator(".chart .plot-container").count() == page.locator(".chart").count() == 3
    assert page.locator("img, .chart a[href], .chart a[*|href]").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    cells = [cell.bounding_box() for cell in page.locator(".losers td, .bars dt, .bars dd").all()]
    assert len(cells) == 6
    assert all(0 <= box["x"] < box["x"] + box["width"] <= 400 for box in cells)
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(15, 22, 35)"
    assert "rgb(228, 233, 240)" in page.locator(".xtick text").first.get_attribute("style")
    # On a logarithmic axis too, the limit of 100 stands between the points at 81 and 729.
    chart = page.locator(".chart").first
    points = sorted(
        p.bounding_box()["x"] for p in chart.locator(".trace").nth(1).locator(".point").all()
    )
    assert points[2] < chart.locator(".shapelayer path").bounding_box()["x"] < points[3]


@pytest.mark.slow
def test_airflow_shows_the_report_behind_its_login_and_leads_to_mlflow(project, page, monkeypatch):
    (sweeps := project.folder / "sweeps").mkdir()
    project.write(project.by_speed([9, 2]), promote={"mode": "apply"}).file.rename(
        sweeps / "chat.yaml"
    )
    ports = [f"--airflow-port={free_port()}", f"--mlflow-port={free_port()}"]
    up = project.spawn(*CLI, "up", ".", *ports, start_new_session=True)
    try:
        airflow_url, mlflow_page = (up.stdout.readline().split()[1] for _ in range(2))
        password = json.loads((settings.home() / "airflow/passwords.json").read_text())["admin"]
        monkeypatch.setenv("ENGINESWEEP_AIRFLOW_PASSWORD", password)
        airflow = Deployment(airflow_url)
        wait_until(lambda: airflow.call("GET", "/dags/sweep_chat"))
        airflow.call("PATCH", "/dags/sweep_chat", {"is_paused": False})
        airflow.wait(route := airflow.trigger("sweep_chat", {}))
        run_id = route.rpartition("/")[2]
        with pytest.raises(urllib.error.HTTPError, match="401"):
            urllib.request.urlopen(
                f"{airflow_url}/enginesweep/report?dag_id=sweep_chat&run_id={run_id}"
            )

        page.goto(airflow_url)
        page.fill("input[name=username]", "admin")
        page.fill("input[name=password]", password)
        page.keyboard.press("Enter")
        page.wait_for_url(lambda url: "/auth/" not in url)
        page.goto(run_url := f"{airflow_url}/dags/sweep_chat/runs/{run_id}")
        page.get_by_text("Engine report").click()
        assert (
            "Promoted: tpot=2"
            in page.frame_locator("iframe").locator("body[data-drawn]").inner_text()
        )

        page.get_by_role("link", name="Engines").click()
        engines = page.frame_locator("iframe[title=Engines]")
        # The browser lays a sweep out only once it is in view, and until then it has no text.
        engines.locator("#chat").get_by_text("tpot=2, since").wait_for()
        engines.get_by_role("link", name="The last run's report").click()
        assert "Promoted: tpot=2" in engines.locator("body[data-drawn]").inner_text()

        page.goto(f"{run_url}/tasks/trial_cpu/mapped/1/details")
        link = page.get_by_role("link", name="MLflow run").get_attribute("href")
        links = [
            airflow.call("GET", f"{route}/taskInstances/trial_cpu/links?map_index={n}")
            for n in (0, 1)
        ]
        links = [answer["extra_links"]["MLflow run"] for answer in links]
        assert link == links[1] != links[0]
        experiment, ids = (
            re.search(r"experiments/(\d+)", link)[1],
            [re.search(r"runs/(\w+)", own)[1] for own in links],
        )
        mlflow_url = mlflow_page.partition("/#")[0]
        page.goto(
            f"{mlflow_url}/#/compare-runs?runs={quote(json.dumps(ids))}&experiments={quote(json.dumps([experiment]))}"
        )
        for shown in ("tpot=9", "tpot=2", "output_tokens_per_s", "concurrency"):
            page.get_by_text(shown, exact=True).first.wait_for(state="attached")
    finally:
        up.send_signal(signal.SIGTERM)
        up.communicate(timeout=120)
