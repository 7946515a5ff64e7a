"""The record under agents that write at once and are killed, and its page in Chromium."""

import json
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from PIL import Image
from support import eventually

pytestmark = pytest.mark.slow

AGENT = """
import itertools, sys
from dex_isaac_mcp.host import Host
for number in itertools.count():
    text = f"{sys.argv[1]} {number}"
    proposed = Host().call("exp_propose", goal="g", hypothesis=text, prediction="b", parent="none")
    Host().call("exp_note", goal="g", kind="feedback", text=text)
    print(proposed["id"], text, flush=True)
"""
HOSTILE = '</pre></dd><script>document.title="pwned"</script><img src="http://127.0.0.1:9/x"> {{ 7*7 }} &amp; 腕'


def test_agents_that_write_at_once_and_are_killed_lose_nothing_that_was_confirmed(project):
    draw, confirmed = random.Random(0), []
    for turn in range(5):
        command = [sys.executable, "-c", AGENT]
        agents = [
            subprocess.Popen([*command, f"{name}{turn}"], env=project.trainer.env, stdout=subprocess.PIPE, text=True)
            for name in "ab"
        ]
        confirmed += [agent.stdout.readline() for agent in agents]
        for agent in agents:
            time.sleep(draw.uniform(0, 0.2))
            agent.kill()
            confirmed += [line for line in agent.communicate()[0].splitlines(keepends=True) if line.endswith("\n")]
            assert agent.returncode == -9
    notes = project.status()["unanswered"]
    assert len(notes) == len(set(notes))
    for line in confirmed:
        name, _, text = line.strip().partition(" ")
        assert json.loads((project.folder / name[2:] / "proposal.json").read_text())["hypothesis"] == text
        assert text in notes
    numbers = sorted(int(path.parent.name) for path in project.folder.glob("*/proposal.json"))
    assert numbers == list(range(1, len(numbers) + 1))


def test_a_driver_that_is_killed_at_random_still_gets_there(project):
    draw = random.Random(0)
    project.propose({"agent.skill": 0.9})
    for _ in range(8):
        if project.status()["met"]:
            break
        project.run(1)
        time.sleep(draw.uniform(0, 0.6))
        with suppress(ProcessLookupError):
            project.kill(".experiments/*/driver")
        eventually(lambda: project.status()["next"] != "wait")
    assert project.run(1, wait=100)["scores"][0]["value"] == 0.9


def test_many_who_run_one_proposal_start_it_once(project):
    project.propose()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: project.run(1, wait=100), range(4)))
    assert {each["verdict"] for each in results} == {"inconclusive"}
    assert len(list(project.trainer.logs.glob("runs/*"))) == 4


def test_the_page_works_offline_and_shows_users_text_as_text(project, page, tmp_path):
    project.tried({"agent.do": "log([1, 2, 3])"})
    (project.code / "rules.py").write_text(f"BONUS = 0.7  # {HOSTILE}\n")
    project.tried({"code": "rules.py"}, hypothesis=HOSTILE, prediction="All is well.", falsifier="It is not.")
    project.conclude(2, HOSTILE)
    project.propose({"agent.note": HOSTILE}, parent="1")
    project.note("feedback", HOSTILE)
    frames = [Image.new("RGB", (480, 360), color) for color in ("red", "blue")]
    frames[0].save(project.folder / "002" / "clip.gif", save_all=True, append_images=frames[1:], duration=40)
    report = project.report()
    assert (report["met"], report["summary"]) == (
        True,
        "Met by g-002. Experiments: 1 inconclusive, 1 validated, 1 proposed.",
    )

    requests, alone = [], Path(report["path"]).rename(tmp_path / "alone.html")
    page.on("request", lambda request: requests.append(request.url))
    page.goto(alone.as_uri())
    card = page.locator("#run-2")
    assert (page.locator("article").count(), card.locator(".conclusion").inner_text()) == (3, HOSTILE)
    assert card.locator("img").evaluate("image => image.naturalWidth") > 0
    assert not card.get_by_text("All is well.").is_visible()
    card.locator("img").click()
    assert all(card.get_by_text(text).first.is_visible() for text in ("All is well.", "It is not.", "+0.7"))
    assert f"+BONUS = 0.7  # {HOSTILE}" in card.locator("pre").inner_text()
    across = [each.bounding_box()["x"] for each in page.locator("#ancestry a > circle:first-child").all()]
    assert across[0] < across[1] == across[2]
    page.locator("#ancestry a").last.locator("circle").click()
    assert page.url.endswith("#run-3")
    assert page.locator("#parameters tr", has_text="agent.skill").locator("td").first.inner_text() == "0.2"
    assert (page.title(), page.locator("script").count(), page.locator("img").count()) == ("g: experiments", 0, 2)
    assert page.locator("#curves").evaluate("image => image.naturalWidth") > 300
    assert [url for url in requests if not url.startswith("data:")] == [alone.as_uri()]
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
