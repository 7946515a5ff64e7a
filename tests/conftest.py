import json
import os
import shutil
import signal
import tempfile
from importlib.util import find_spec
from pathlib import Path

import jsonschema
import pytest
from hypothesis import settings as hypothesis_settings
from support import DATA, RawClient, isaac_lab, require

from dex_isaac_mcp.core.schema.json_schema import output_schema
from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.host import Host
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.tool_index import tools

signal.signal(
    signal.SIGINT, signal.default_int_handler
)  # A background job ignores it, and so would all that it starts.
hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
hypothesis_settings.load_profile("seeded")

VALIDATORS = {each.spec.tool: jsonschema.Draft202012Validator(output_schema(each.spec.result)) for each in tools()}
ON_DOCKER = ("test_compose", "test_runner_contract", "test_soak")
# Begun last, one of these would run alone.
LONGEST = ("test_isaac", "test_stock", "test_built_in", "test_real_runs", "test_real_loops", "test_exporting")
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--enable-unsafe-swiftshader",
]


class Sim:
    """A real daemon behind a `Host`. `sim.step(n=5)` calls sim_step, and checks the result against its schema."""

    def __init__(self, home, **settings):
        self.folder = Path(tempfile.mkdtemp(prefix="sim"))  # pytest's own folders can be too deep for a raw socket.
        self.socket = settings.pop("socket", self.folder / "s.sock")
        self.host = Host(Settings(home, self.socket, **{"renderer": "raster", **settings}))
        self.env = {
            **os.environ,
            **self.host.settings.daemon_env(),
            "ISAAC_MCP_SOCKET": str(self.socket),
        }

    def __getattr__(self, name):
        def tool(**args):
            result = self.host.call(f"sim_{name}", **args)
            VALIDATORS[f"sim_{name}"].validate(result)
            return result

        return tool

    def load(self, model, ground=False, self_collisions=True, **config):
        """A model of tests/data, or at a path, under a robot JSON with these keys."""
        path = self.folder / "robot.json"
        path.write_text(json.dumps({"usd": str(DATA / model), **config}))
        return self.reload(robot=path, ground=ground, self_collisions=self_collisions)

    def load_urdf(self, text, **config):
        (self.folder / "robot.urdf").write_text(text)
        return self.load(self.folder / "robot.urdf", **config)

    def example(self, name):
        return self.reload(robot=name, ground=True, self_collisions=True)

    def pos(self):
        state = self.get_joint_state()
        return dict(zip(state["names"], state["pos"], strict=True))

    def prop(self, name):
        return next(each for each in self.list_objects()["objects"] if each["name"] == name)

    def everything(self):
        return self.status(), self.get_joint_state(), self.get_stats(), self.list_objects()

    def refusal(self, tool, /, **args):
        with pytest.raises(WorkbenchError) as caught:
            self.host.call(f"sim_{tool}", **args)
        assert caught.value.hint
        return caught.value

    def close(self):
        self.host.call("sim_down")
        shutil.rmtree(self.folder)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file runs on one worker, as do the files that count the containers of the one Docker engine."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group("docker" if item.path.stem in ON_DOCKER else item.path.stem))
        if "physx" in item.fixturenames:
            item.add_marker(pytest.mark.slow)
    items.sort(key=lambda item: item.path.stem not in LONGEST)


@pytest.fixture(scope="session", autouse=True)
def _no_settings_of_the_user():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("ISAAC_MCP_", "GYM_"))]:
            patch.delenv(name)
        # Only test_compose.py may reach a Docker engine, and only the private one.
        patch.setenv("DOCKER_HOST", "unix:///nonexistent/docker.sock")
        patch.setenv("ORT_DISABLE_TELEMETRY", "1")
        patch.setenv("SDL_VIDEODRIVER", "dummy")
        patch.setenv("SDL_AUDIODRIVER", "dummy")
        patch.setenv("OMP_NUM_THREADS", "1")  # Each worker has one core, and torch's idle threads spin.
        yield


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="session")
def sim(home):
    """One daemon for all tests that only need some daemon. Each loads the robot that it wants."""
    shared = Sim(home)
    yield shared
    shared.close()


@pytest.fixture
def new_sim(home):
    """Makes hosts with no daemon yet, for tests that start or kill one."""
    made = []

    def make(**settings):
        made.append(Sim(settings.pop("home", home), **settings))
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture
def policies(sim):
    """The policy_* tools. With sim="default", they use the `sim` fixture's daemon."""
    from policy_support import Policies

    return Policies(sim.host)


@pytest.fixture
def raw(sim):
    sim.load("arm_m_zup.usda")
    made = []

    def connect():
        made.append(RawClient(sim.socket))
        return made[-1]

    yield connect
    for each in made:
        each.close()


@pytest.fixture(scope="session")
def physx(home):
    """One daemon on real PhysX."""
    require(find_spec("sapien"), "the physx extra")
    shared = Sim(home, engine="physx")
    yield shared
    shared.close()


@pytest.fixture(scope="session")
def isaac(home):
    """One daemon on the real Isaac Lab 3.0 that `.ci/install-isaaclab` makes. It is slow to start."""
    shared = Sim(home, engine="isaac", python=str(isaac_lab("python")))
    shared.up(robot="arm", timeout=1000)
    yield shared
    shared.close()


@pytest.fixture
def new_trainer(tmp_path):
    """Makes hosts for the train_* tools, in a home with an awkward name. What they started is stopped afterwards."""
    from train_support import Trainer

    made = []

    def make(**settings):
        made.append(Trainer(tmp_path / "my $home 100%j", **settings))
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture
def trainer(new_trainer):
    """It runs tests/data/own_train.py."""
    return new_trainer(TRAIN_SCRIPT=DATA / "own_train.py")


@pytest.fixture
def project(new_trainer, tmp_path, monkeypatch):
    """A goal on a user's project, whose runs take no time."""
    from loop_support import Project

    yield (made := Project(new_trainer, tmp_path, monkeypatch))
    made.close()


@pytest.fixture
def steered(new_trainer):
    """Makes handles on live sessions of scripts that a test launches, by default under the logs folder."""
    from live_support import Steered

    made = []

    def make(name="a", folder=None, **settings):
        trainer = new_trainer(**settings)
        made.append(Steered(trainer, str(folder or f"mine/{name}"), folder or trainer.logs / "mine" / name))
        return made[-1]

    yield make
    for each in made:
        each.end()


@pytest.fixture(scope="session")
def server():
    """One env server, for all tests that leave it as they found it."""
    from env_support import SERVED, Server

    with Server("--env", *SERVED, "--allow", "g,length", "--max-body-mb", "1") as shared:
        yield shared


@pytest.fixture
def page():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    require(chromium and find_spec("playwright") and find_spec("viser"), "Chromium, playwright and viser")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = browser.new_page(viewport={"width": 900, "height": 560})
        page.set_default_timeout(150_000)  # Software WebGL: a busy machine takes over 30 s for a first frame.
        yield page
        browser.close()


@pytest.fixture
def at_home(home, monkeypatch):
    """For what reads its settings from the environment of this process."""
    monkeypatch.setenv("ISAAC_MCP_HOME", str(home))


@pytest.fixture
def own_home(home, monkeypatch):
    """For code that reads its settings from the environment."""
    monkeypatch.setenv("ISAAC_MCP_HOME", str(home))


@pytest.fixture
def new_dashboard():
    """Starts `dex-isaac ui` with an environment."""
    from dashboard_support import Dashboard

    made = []

    def make(env):
        made.append(Dashboard(env))
        return made[-1]

    yield make
    for each in made:
        each.stop()


@pytest.fixture
def new_tab(page, new_dashboard):
    """Starts a dashboard, and gives a tab for it. No script may fail there, and nothing be loaded from elsewhere."""
    from dashboard_support import Tab

    made = []

    def make(env):
        made.append(Tab(page, new_dashboard(env)))
        return made[-1]

    yield make
    for each in made:
        assert not each.faults
        assert each.title() != "run"
