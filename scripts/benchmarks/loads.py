"""Autotune under real loads, with its gains checked in plain MuJoCo, standing on both engines, and gripping."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from benchmarks.plain_mujoco import read_urdf
from benchmarks.timing import Row, seconds
from dex_isaac_mcp.host import Host
from dex_isaac_mcp.settings import Settings

_POSES = 2_000
_ROBOTIQ = Path(__file__).parents[3] / "shared/data/real-robots/mjcf_robotiq_2f85/2f85.xml"


def measure(folder: Path) -> Iterator[Row]:
    host = Host(Settings(folder, folder / "simd.sock", renderer="raster"))
    try:
        urdf, took, stiffness = _tune(host, "allegro_hand")
        errors = resting_errors(urdf, stiffness, any_gravity=True)[0]
        yield "the Allegro's worst error, gravity from any side", f"tuned in {took:.1f} s", f"{errors:.4f} rad", "0.01"
        yield _grip(host, "Allegro", "")
        if _ROBOTIQ.exists():
            yield _grip(host, "Robotiq", f"tuned in {_tune(host, str(_ROBOTIQ))[1]:.1f} s; ")
        urdf, took, stiffness = _tune(host, "ur5_robot", payloads=[0, 2], max_tip_error=0.002, tool="tool0")
        error = resting_errors(urdf, stiffness, tool="tool0", most_payload=2)[1]
        yield "the UR5's worst error at the tool, 0 to 2 kg", f"tuned in {took:.1f} s", f"{1000 * error:.2f} mm", "2"
        standing = host.call("robot_init", robot="go2", path=folder / "go2.json")["path"]
        took = _tune(host, standing)[1]
        host.call("robot_export", path=folder / "tuned.json")
        for engine in ("mujoco", "physx"):
            error = standing_error(host, folder / "tuned.json", engine)
            yield f"the Go2's worst error standing on {engine}", f"tuned in {took:.1f} s", f"{error:.4f} rad", "0.01"
    finally:
        host.call("sim_down")


def resting_errors(
    urdf: Path, stiffness: Mapping[str, float], any_gravity: bool = False, tool: str = "", most_payload: float = 0
) -> tuple[float, float]:
    """The largest errors at rest of any joint, in rad, and of the tool, in m, over random poses and loads."""
    spec = read_urdf(urdf, fusestatic="false", balanceinertia="true")
    payload = (spec.body(tool) if tool else spec.worldbody).add_body(name="payload", mass=1, inertia=[1e-6] * 3)
    payload.explicitinertial, payload.ipos = True, [0, 0, 0]
    model = spec.compile()
    data, random = mujoco.MjData(model), np.random.default_rng(2_026)
    gains = np.array([stiffness[model.joint(index).name] for index in range(model.njnt)])
    joint_error = tool_error = 0.0
    for _ in range(_POSES):
        if any_gravity:
            direction = random.normal(size=3)
            model.opt.gravity = 9.81 * direction / np.linalg.norm(direction)
        model.body("payload").mass = max(random.choice([0, most_payload, random.uniform(0, most_payload)]), 1e-9)
        data.qpos = targets = random.uniform(*model.jnt_range.T)
        mujoco.mj_kinematics(model, data)
        wanted = data.body("payload").xpos.copy()
        for _ in range(6):  # Each joint rests where its spring bears its load.
            for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_fwdVelocity):
                stage(model, data)
            data.qpos = targets - data.qfrc_bias / gains
        joint_error = max(joint_error, np.abs(data.qpos - targets).max())
        tool_error = max(tool_error, float(np.linalg.norm(data.body("payload").xpos - wanted)))
    return joint_error, tool_error


def standing_error(host: Host, robot: Path, engine: str) -> float:
    """The largest distance of a joint from its target after 5 s on the floor."""
    host.call("sim_reload", robot=robot, engine=engine, ground=True)
    host.call("sim_step", n=600)
    state = host.call("sim_get_joint_state")
    positions = dict(zip(state["names"], state["pos"], strict=True))
    targets = zip(state["driven_names"], state["driven_target"], strict=True)
    return float(max(abs(positions[name] - target) for name, target in targets))


def _tune(host: Host, robot: str, **goal: Any) -> tuple[Path, float, dict[str, float]]:
    """Give the model's file, the seconds that tuning took, and the stiffnesses. The gains are applied."""
    model = host.call("sim_reload", robot=robot, engine="mujoco")["params"]["usd"]
    result: dict[str, Any] = {}
    took = seconds(lambda: result.update(host.call("sim_autotune", apply=True, **goal)))
    assert result["met"], result["verdict"]
    return Path(model), took, {row["joint"]: row["stiffness"] for row in result["joints"]}


def _grip(host: Host, label: str, beside: str) -> Row:
    grasp = host.call("sim_grasp_test", mass=0.1, plot=False)
    outcome = "held" if grasp["held"] else "dropped"
    return (
        f"100 g in the tuned {label}, turned every way",
        f"{beside}a pull of {grasp['pull']} N frees it",
        outcome,
        "held",
    )
