"""Seeded boxes, cylinders and spheres of 3 to 6 cm and 100 g, each picked from a table and put into a bin."""

import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks.timing import Row
from dex_isaac_mcp.host import Host
from dex_isaac_mcp.settings import Settings

_ROBOTIQ = Path(__file__).parents[3] / "shared/data/real-robots/mjcf_robotiq_2f85/2f85.xml"
_OBJECTS = 100
_TABLE_TOP = 0.1
_BIN_POS, _BIN_SIZE = np.array([0.5, 0.3, 0.15]), np.array([0.25, 0.25, 0.1])


def measure(folder: Path) -> Iterator[Row]:
    host = Host(Settings(folder, folder / "simd.sock"))

    def ur5_with(other: str, **placement: Any) -> str:
        return str(host.call("robot_attach", robot="ur5_robot", link="tool0", other=other, **placement)["path"])

    jobs = [
        ("UR5 with the Allegro", ur5_with("allegro_hand", pos=[0, 0, 0.097]), "mujoco", 70),
        ("Panda", "franka", "mujoco", 95),
        ("Panda on physx", "franka", "physx", 90),
    ]
    if _ROBOTIQ.exists():
        jobs.append(("UR5 with the Robotiq", ur5_with(str(_ROBOTIQ), prefix="gripper_"), "mujoco", 90))
    with ThreadPoolExecutor(2) as pool:
        yield from pool.map(lambda job: _into_the_bin(host.settings, *job), jobs)


def seeded_object(seed: int) -> dict[str, Any]:
    """The arguments of sim_spawn_object for one object, anywhere in a patch of 24 by 35 cm, at any yaw."""
    random = np.random.default_rng(seed)
    x, y, z = random.uniform(0.03, 0.06, 3)
    yaw = random.uniform(0, np.pi)
    shapes: list[dict[str, Any]] = [
        {"shape": "cuboid", "size": [x, y, z]},
        {"shape": "cylinder", "radius": x / 2, "height": z},
        {"shape": "sphere", "radius": z / 2},
    ]
    pos = [random.uniform(0.38, 0.62), random.uniform(-0.3, 0.05), _TABLE_TOP + z / 2]
    return {**shapes[seed % 3], "pos": pos, "rot": [np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)]}


def _into_the_bin(settings: Settings, label: str, robot: str, engine: str, target: int) -> Row:
    """An object counts if it is inside the bin a second later, and touches nothing else. There is no second try."""
    host = Host(settings.for_sim(label.replace(" ", "")[-10:]))
    host.call("sim_up", robot=robot, engine=engine)
    outcomes: Counter[str] = Counter()
    times = []
    try:
        for seed in range(1000, 1000 + _OBJECTS):
            host.call("sim_reset")
            host.call("sim_spawn_object", name="table", size=[0.6, 1, _TABLE_TOP], pos=[0.6, 0, 0.05], static=True)
            host.call("sim_spawn_object", name="bin", shape="bin", size=_BIN_SIZE, pos=_BIN_POS, static=True)
            host.call("sim_spawn_object", name="object", **seeded_object(seed))
            began = time.perf_counter()
            result = host.call("sim_pick", object="object")
            if result["held"]:
                result = host.call("sim_place", on="bin")
            times.append(time.perf_counter() - began)
            host.call("sim_step", n=120)
            pos = host.call("sim_list_objects")["objects"][-1]["pos"]
            pairs = [contact["links"] for contact in host.call("sim_get_contacts")["contacts"]]
            is_alone = all("bin" in pair for pair in pairs if "object" in pair)
            is_in = is_alone and (np.abs(pos - _BIN_POS) < _BIN_SIZE / 2).all()
            outcomes[result["stage"] or ("placed" if is_in else "WRONGLY CALLED PLACED")] += 1
    finally:
        host.call("sim_down")
    placed = outcomes.pop("placed", 0)
    failures = ", ".join(f"{count} at {stage}" for stage, count in outcomes.items()) or "none"
    beside = f"median {median(times):.1f} s, slowest {max(times):.0f} s; failures: {failures}"
    return f"{_OBJECTS} objects into a bin, {label}", beside, str(placed), str(target)
