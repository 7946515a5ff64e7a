"""How soon the dashboard's pages show in real Chromium, and what an open one costs a training and the CLI."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from statistics import median

import psutil
from playwright.sync_api import Browser, Page, sync_playwright

from benchmarks.metrics import SCALARS, append
from benchmarks.timing import Row, seconds
from dex_isaac_mcp.host import Host
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.settings import Settings

_CLI = str(Path(sys.executable).with_name("dex-isaac"))
_FLAGS = ["--disable-background-networking", "--disable-component-update", "--enable-unsafe-swiftshader"]
_RUNS = 500
_TURNS = 9
_WINDOW_SECONDS = 15
_LAST_POINT = """() => {
    const plot = [...(window.Bokeh?.index ?? [])].find((each) => each.model.renderers);
    return plot?.has_finished() ? plot.model.renderers[0].data_source.data.x.at(-1) : null;
}"""

IsShown = Callable[[Page], object]


def measure(folder: Path) -> Iterator[Row]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_FLAGS)
        yield from _page_times(folder, browser)
        yield from _training(folder / "training", browser, is_apart=False)
        yield from _training(folder / "training-live", browser, is_apart=True)
        yield from _cli(folder / "cli", browser)
        browser.close()


def _environment(home: Path) -> dict[str, str]:
    env = {**os.environ, "ISAAC_MCP_HOME": str(home), "PYTHONPYCACHEPREFIX": str(home.parent / "bytecode")}
    return env | {"PYTHONDONTWRITEBYTECODE": ""}


@contextmanager
def _dashboard(home: Path) -> Iterator[str]:
    """Serve a home, and give its address. The address is first opened a second later, as a person would."""
    (home / ".cache/dashboard/address.json").unlink(missing_ok=True)
    with subprocess.Popen([_CLI, "ui"], env=_environment(home), stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout
            address = json.loads(server.stdout.readline())["url"].partition("/#")[0]
            time.sleep(1)
            yield address
        finally:
            server.terminate()


def _seconds_to_show(browser: Browser, url: str, is_shown: IsShown) -> float:
    """From the start of the navigation, in a tab with an empty cache."""
    page = browser.new_page()
    began = time.perf_counter()
    page.goto(url, wait_until="domcontentloaded")
    while not is_shown(page):
        time.sleep(0.005)
    page.evaluate("() => new Promise(requestAnimationFrame)")
    took = time.perf_counter() - began
    page.close()
    return took


def _has(selector: str) -> IsShown:
    return lambda page: page.evaluate("selector => !!document.querySelector(selector)", selector)


def _page_times(folder: Path, browser: Browser) -> Iterator[Row]:
    many, long = folder / "many", folder / "long"
    host = Host(Settings.from_env(_environment(many)))
    host.call("train_start", task="Reach", robot="arm", run_name="run-0", max_iterations=20)
    host.call("train_wait", run_name="run-0")
    for number in range(1, _RUNS):
        shutil.copytree(many / "logs/runs/run-0", many / f"logs/runs/run-{number}", copy_function=os.link)
    for tags in (1, 40):
        (long / f"logs/tags-{tags}").mkdir(parents=True)
        append(long / f"logs/tags-{tags}/events.out.tfevents.1.host", range(SCALARS // tags), tags)
    _lengthen_session(shutil.copytree(many / "logs/runs/run-0", long / "logs/runs/steered") / mailbox.FOLDER)

    cases = [(many, "/runs", f"the list of {_RUNS} runs", _has("#runs tbody tr"))]
    for name, what in (("tags-1", "in one tag"), ("tags-40", "in 40 tags"), ("steered", "in a live session")):
        cases.append((long, f"/run?name={name}", f"the curve of a million scalars {what}", _has(".sketch polyline")))
    with _dashboard(folder / "empty") as empty:
        baseline = partial(_seconds_to_show, browser, empty, _has("#begin"))
        baseline()
        for home, path, what, is_shown in cases:
            with _dashboard(home) as address:
                show = partial(_seconds_to_show, browser, address + path)
                first = show(is_shown)
                yield _time_row(what, partial(show, is_shown), baseline)
                if home is long:
                    yield _time_row("the same, until Bokeh has drawn it", partial(show, _last_point), baseline)
                    yield _time_row("the same, when the log has never been read", partial(float, first), baseline)


def _time_row(what: str, ours: Callable[[], float], baseline: Callable[[], float]) -> Row:
    pairs = [(ours(), baseline()) for _ in range(_TURNS)]
    took, bare = (median(side) * 1e3 for side in zip(*pairs, strict=True))
    ratio = median(a / b for a, b in pairs)
    return f"{what}, {took:.0f} ms", f"an empty home, {bare:.0f} ms", f"{ratio:.1f} x", "at most 3 x"


def _last_point(page: Page) -> int:
    """The iteration at which the first chart ends, or 0 until it is drawn."""
    return page.evaluate(_LAST_POINT) or 0


def _lengthen_session(session: Path) -> None:
    """Repeat a real session's rows until they hold a million values."""
    rows = [json.loads(line) for line in (session / mailbox.METRICS).read_text().splitlines()]
    count = SCALARS * len(rows) // sum(len(row["metrics"]) for row in rows)
    (session / mailbox.METRICS).unlink()
    mailbox.append(session / mailbox.METRICS, [rows[n % len(rows)] | {"iteration": n + 1} for n in range(count)])


@contextmanager
def _watchers_on_their_own_core(is_apart: bool) -> Iterator[Callable[[], None]]:
    """What this process starts in the block runs on one core. The function moves the browser and server to another."""
    own = psutil.Process()
    cores = own.cpu_affinity()

    def move_watchers(to: list[int]) -> None:
        for process in own.children(recursive=True):
            with suppress(psutil.Error, OSError):
                if "chromium" in process.name() or "frontends.dashboard.main" in process.cmdline():
                    for thread in process.threads():
                        os.sched_setaffinity(thread.id, to)

    own.cpu_affinity(cores[:1] if is_apart else cores)
    try:
        yield partial(move_watchers, cores[-1:] if is_apart else cores)
    finally:
        own.cpu_affinity(cores)
        move_watchers(cores)


def _open_and_closed(
    browser: Browser,
    url: str,
    move_watchers: Callable[[], None],
    cost: Callable[[Page | None], float],
    button: str = "",
) -> list[float]:
    """The cost with the page open over the cost with it closed, in turns."""
    ratios = []
    for _ in range(_TURNS):
        page = browser.new_page()
        move_watchers()
        page.goto(url)
        if button:
            page.get_by_role("button", name=button).click()
        page.wait_for_timeout(5000)  # The view has loaded by then.
        move_watchers()
        watched = cost(page)
        page.close()
        time.sleep(1)
        ratios.append(watched / cost(None))
    return ratios


def _slowdown_row(what: str, is_apart: bool, ratios: list[float], target: str) -> Row:
    where = "showing it live on another core" if is_apart else "on the same cores"
    changes = sorted(ratio - 1 for ratio in ratios)
    result = f"{median(changes):+.1%} ({changes[1]:+.1%} to {changes[-2]:+.1%})"
    return f"{what}, with its page open and the browser {where}", "the page closed", result, target


def _training(home: Path, browser: Browser, is_apart: bool) -> Iterator[Row]:
    """The Go2 learning to walk, with its page as it opens; or with the browser apart, with its live 3D view too."""
    host = Host(Settings.from_env(_environment(home)))
    metrics = home / "logs/runs/walk" / mailbox.FOLDER / mailbox.METRICS
    delays: list[float] = []

    def seconds_per_iteration(page: Page | None) -> float:
        logged: dict[int, float] = {}
        shown: list[tuple[int, float]] = []
        began = time.monotonic()
        while time.monotonic() < began + _WINDOW_SECONDS:
            time.sleep(0.1)
            latest = next(row for row in mailbox.rows_backwards(metrics) if "Metrics/success_rate" in row["metrics"])
            logged.setdefault(latest["iteration"], time.monotonic())
            if page:
                shown.append((_last_point(page), time.monotonic()))
        (first, first_at), *_, (last, last_at) = list(logged.items())[1:]
        for iteration, at in list(logged.items())[1:] if shown else ():
            if at < shown[-1][1] - _WINDOW_SECONDS / 2:  # One that never shows counts as half the window or more.
                delays.append(next((then for point, then in shown if point >= iteration), shown[-1][1]) - at)
        return (last_at - first_at) / (last - first)

    with _watchers_on_their_own_core(is_apart) as move_watchers, _dashboard(home) as address:
        host.call("train_start", task="Velocity", robot="go2", run_name="walk", max_iterations=10**6)
        try:
            host.call("live_look", run_name="walk", every=0)  # Its own progress clips would come at odd times.
            host.call("train_wait", run_name="walk", tag="success", above=0.5)
            url, button = f"{address}/run?name=walk", "Show it live" if is_apart else ""
            ratios = _open_and_closed(browser, url, move_watchers, seconds_per_iteration, button)
        finally:
            host.call("train_stop", run_name="walk")
    yield _slowdown_row("the time of a training iteration", is_apart, ratios, "under 5%")
    result = f"{median(delays):.1f} s, at most {max(delays):.1f} s"
    yield (
        f"there, from a point's being logged to its being on the curve, for {len(delays)} points",
        "",
        result,
        "within 2 s",
    )


def _cli(home: Path, browser: Browser) -> Iterator[Row]:
    """Steps of the Franka, with its 3D view on the screen."""
    run = partial(subprocess.run, env=_environment(home), stdout=subprocess.DEVNULL, check=True)

    def seconds_per_call(page: Page | None) -> float:
        return median(seconds(partial(run, [_CLI, "sim", "step", "1"])) for _ in range(30))

    with _dashboard(home) as address:
        run([_CLI, "sim", "up", "franka"])
        try:
            ratios = _open_and_closed(browser, f"{address}/robot", lambda: None, seconds_per_call)
        finally:
            run([_CLI, "sim", "down"])
    yield _slowdown_row("`dex-isaac sim step 1`", False, ratios, "none")
