import pytest
from task_support import robot_json, walker_urdf


@pytest.fixture(autouse=True)
def own_home(home, monkeypatch):
    monkeypatch.setenv("ISAAC_MCP_HOME", str(home))


@pytest.fixture
def walker(tmp_path):
    return robot_json(tmp_path, walker_urdf())
