"""Small robots whose motion has closed forms, and a table with a bin."""

import csv
from pathlib import Path

import numpy as np

UPPER, FORE, HEIGHT = 0.4, 0.3, 0.2
FINGER_FORCE = 40


def link(name, mass, box=None, at="0 0 0"):
    shape = f'<collision><origin xyz="{at}"/><geometry><box size="{box}"/></geometry></collision>' if box else ""
    inertia = " ".join(f'{axis}="{mass / 200}"' for axis in ("ixx", "iyy", "izz"))
    return f'<link name="{name}"><inertial><mass value="{mass}"/><inertia {inertia}/></inertial>{shape}</link>'


def joint(name, kind, parent, child, at, axis, lower=0, upper=0, effort=100, velocity=2, more=""):
    return f"""<joint name="{name}" type="{kind}"><parent link="{parent}"/><child link="{child}"/><origin xyz="{at}"/>
      <axis xyz="{axis}"/><limit lower="{lower}" upper="{upper}" effort="{effort}" velocity="{velocity}"/>
      {more}</joint>"""


def planar_urdf(elbow=(-2.8, 2.8), more=""):
    """Two links that swing in a level plane. `more` goes into the elbow joint."""
    return f"""<robot name="planar"><link name="base"/><link name="tip"/>
      {link("upper", 1, f"{UPPER} 0.02 0.02", f"{UPPER / 2} 0 0")}
      {link("fore", 1, f"{FORE} 0.02 0.02", f"{FORE / 2} 0 0")}
      {joint("shoulder", "revolute", "base", "upper", f"0 0 {HEIGHT}", "0 0 1", -3, 3, velocity=1)}
      {joint("elbow", "revolute", "upper", "fore", f"{UPPER} 0 0", "0 0 1", *elbow, velocity=1.5, more=more)}
      {joint("end", "fixed", "fore", "tip", f"{FORE} 0 0", "0 0 1")}</robot>"""


def planar_tip(shoulder, elbow):
    angles = np.array([shoulder, np.add(shoulder, elbow)])
    return np.array([[UPPER, FORE] @ np.cos(angles), [UPPER, FORE] @ np.sin(angles), HEIGHT + 0 * angles[0]]).T


PLANAR_GAINS = {"stiffness": 500, "damping": 30}


def gantry_urdf(finger_force=FINGER_FORCE):
    """Three slides and a wrist carry a gripper that points down, and opens to 8 cm. The palm starts 0.4 m up."""
    fingers = "".join(
        link(name, 0.05, "0.02 0.01 0.06", f"0 {side * 0.005} -0.03")
        + joint(name, "prismatic", "palm", name, "0 0 -0.01", f"0 {side} 0", 0, 0.04, finger_force, 0.2, more)
        for name, side, more in (("left", 1, ""), ("right", -1, '<mimic joint="left"/>'))
    )
    return f"""<robot name="gantry"><link name="base"/>{link("a", 1)}{link("b", 1)}{link("c", 1)}
      {link("palm", 1, "0.04 0.1 0.02")}
      {joint("x", "prismatic", "base", "a", "0 0 0.4", "1 0 0", -0.6, 0.6, 500, 1)}
      {joint("y", "prismatic", "a", "b", "0 0 0", "0 1 0", -0.6, 0.6, 500, 1)}
      {joint("z", "prismatic", "b", "c", "0 0 0", "0 0 1", -0.4, 0.2, 500, 1)}
      {joint("wrist", "revolute", "c", "palm", "0 0 0", "0 0 1", -3, 3)}{fingers}</robot>"""


GANTRY_GAINS = {
    "stiffness": {"[xyz]": 2e4, "wrist": 50, "left": 2000},
    "damping": {"[xyz]": 600, "wrist": 2, "left": 50},
}


def load_gantry(sim, **options):
    sim.load_urdf(gantry_urdf(**options), ground=True, spawn_pos=[0, 0, 0], actuator=GANTRY_GAINS)


def columns(result):
    rows = list(csv.DictReader(Path(result["trajectory"]).read_text().splitlines()))
    return {name: np.array([float(row[name]) for row in rows]) for name in rows[0]}


def set_the_table(sim, scale=1.0):
    """A table whose top is at 0.1 m, and on it a bin at (0.5, 0.3), whose inside bottom is at 0.11 m."""
    for name, shape, size, pos in (
        ("table", "cuboid", [0.6, 1, 0.1], [0.6, 0, 0.05]),
        ("bin", "bin", [0.25, 0.25, 0.1], [0.5, 0.3, 0.15]),
    ):
        sim.spawn_object(
            name=name, shape=shape, size=np.multiply(size, scale), pos=np.multiply(pos, scale), static=True
        )


def is_in_the_bin(sim, name, scale=1.0):
    return bool((np.abs(np.divide(sim.prop(name)["pos"], scale) - [0.5, 0.3, 0.15]) < [0.125, 0.125, 0.05]).all())
