"""Reports whatever an MJCF model holds beyond what is read, unless it has no effect on the physics.

An attribute that is in none of these tables, such as one of a later MuJoCo, gets a warning.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from xml.etree.ElementTree import Element

import mujoco
import numpy as np

from dex_isaac_mcp.config.findings import RobotFinding, not_read, not_simulated
from dex_isaac_mcp.errors import join_names

_POSE = "pos quat axisangle euler xyaxes zaxis"
_TENDON = "limited range stiffness damping springlength frictionloss armature"
_SWITCHES = ("CONSTRAINT", "EQUALITY", "FRICTIONLOSS", "LIMIT", "SPRING", "DAMPER", "GRAVITY", "ACTUATION")
_ACTUATORS = ("general", "motor", "position", "velocity", "damper", "intvelocity", "cylinder")

# By tag, the attributes whose compiled values are read, or get a finding that depends on the value.
READ = {
    "compiler": "alignfree angle autolimits balanceinertia boundinertia boundmass coordinate eulerseq fitaabb "
    "inertiafromgeom inertiagrouprange settotalmass meshdir assetdir strippath conflict",
    "option": "gravity density viscosity wind actuatorgroupdisable",
    "flag": " ".join(_SWITCHES).lower() + " contact",
    "include": "file",
    "model": "file",
    "attach": "body frame model prefix",
    "replicate": "count offset euler sep",
    "frame": _POSE,
    "mesh": "file builtin params vertex face scale refpos refquat inertia",
    "body": f"{_POSE} gravcomp",
    "inertial": f"{_POSE} mass diaginertia fullinertia",
    "freejoint": "align",
    "joint": "type pos axis limited range ref springref springdamper stiffness damping frictionloss armature "
    "actuatorfrclimited actuatorfrcrange",
    "geom": f"{_POSE} type size fromto mesh fitscale mass density shellinertia contype conaffinity "
    "friction condim hfield",
    "site": f"{_POSE} fromto type size mesh",
    "pair": "geom1 geom2",
    "exclude": "body1 body2",
    "tendon": _TENDON,
    "fixed": _TENDON,
    "fixed/joint": "joint coef",
    "spatial": _TENDON,
    "spatial/site": "site",
    "spatial/geom": "geom sidesite",
    "pulley": "divisor",
    "equality": "active",
    "connect": "active body1 body2 site1 site2 anchor",
    "weld": "active body1 body2 site1 site2 anchor relpose",
    "equality/joint": "active joint1 joint2 polycoef",
    "equality/tendon": "active tendon1 tendon2 polycoef",
    "key": "qpos",
    **dict.fromkeys(
        _ACTUATORS,
        "joint jointinparent tendon site refsite body cranksite slidersite cranklength gear kp kv dampratio "
        "inheritrange ctrllimited ctrlrange forcelimited forcerange gaintype gainprm biastype biasprm area "
        "diameter bias dyntype dynprm timeconst actdim actearly actlimited actrange lengthrange",
    ),
}
# The attributes that tune MuJoCo's solver and soft contacts, or that say how a run starts. The engine has its own.
SETTINGS = {
    *("timestep", "integrator", "solver", "iterations", "tolerance", "ls_iterations", "ls_tolerance", "jacobian"),
    *("cone", "impratio", "noslip_iterations", "noslip_tolerance", "ccd_iterations", "ccd_tolerance", "maxhullvert"),
    *("sdf_initpoints", "sdf_iterations", "sleep_tolerance", "sleep", "o_friction", "o_margin", "o_solimp"),
    *("o_solref", "solref", "solimp", "solmix", "fricmix", "priority", "margin", "gap", "torquescale", "friction"),
    *("condim", "solreflimit", "solimplimit", "solreffriction", "solimpfriction", "autoreset", "clampctrl"),
    *("eulerdamp", "island", "midphase", "multiccd", "nativeccd", "override", "primalnoslip", "refsafe", "warmstart"),
    *("diagexact", "speculative", "ipc", "mocap", "qvel", "ctrl", "act", "mpos", "mquat", "plastic"),
}
# What is only drawn, measured, named or allocated: first tags, with all that is inside them, then attributes.
IRRELEVANT_TAGS = {
    *("visual", "statistic", "size", "custom", "sensor", "camera", "light", "texture", "material", "skin"),
    *("lengthrange", "extension"),
}
IRRELEVANT = {
    *("name", "class", "childclass", "model", "user", "group", "rgba", "material", "width", "castshadow", "time"),
    *("content_type", "normal", "smoothnormal", "texcoord", "facetexcoord", "texturedir", "usethread", "magnetic"),
    *("discardvisual", "fusestatic", "fuse", "simple", "passthrough", "savecanonical", "savecompiled", "saveinertial"),
    *("energy", "fwdinv", "invdiscrete", "sensor"),
}
_OFF = ("0", "false", "none")
_NONLINEAR = ("stiffness", "damping")  # Since MuJoCo 3.7, further numbers are the terms of a polynomial.


def unread_attributes(roots: Iterable[Element]) -> Iterator[RobotFinding]:
    """Yield one `not_read` finding for the solver's settings, and one warning for all other unread attributes."""
    settings: dict[str, dict[str, None]] = defaultdict(dict)
    others: dict[str, dict[str, None]] = defaultdict(dict)
    for root in roots:
        for tag, name, text in _attributes(root, ""):
            is_read = name in READ.get(tag, "").split()
            if is_read and name in _NONLINEAR and any(word.strip("0.") for word in text.split()[1:]):
                others[tag][f"the nonlinear terms of {name}"] = None
            elif is_read or name in IRRELEVANT or (name, text) == ("input", "pos"):  # That only labels a servo.
                continue
            elif name in SETTINGS:
                settings[tag][name] = None
            elif text not in _OFF:
                others[tag][name] = None
    if others:
        yield not_simulated(", ".join(_by_tag(others)), ())
    if settings:
        yield not_read(_by_tag(settings))


def unread_values(model: Any, names: Mapping[int, str]) -> Iterator[RobotFinding]:
    """Yield findings for attributes that are in `READ`, but whose values ask for something that is not simulated.

    Args:
        names: The names of the robot's bodies, by id.
    """
    disabled = [
        name for name in _SWITCHES if model.opt.disableflags & int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{name}"))
    ]
    if disabled:
        yield not_simulated(f"the <flag> that disables {join_names(disabled).lower()}", ())
    if not np.allclose(model.opt.gravity, (0, 0, -9.81), atol=0.01):
        yield not_simulated(f"the gravity {model.opt.gravity.tolist()}", (), "Here gravity is 9.81 m/s², downwards.")
    if model.opt.density or model.opt.viscosity:
        yield not_simulated("fluid forces", ())
    is_robots = np.isin(model.geom_bodyid, [body for body in names if body])
    collides = is_robots & ((model.geom_contype | model.geom_conaffinity) != 0)
    if rolling := _links_of(model, collides & (model.geom_condim > 3), names):
        yield not_read([f"the torsional and rolling friction (condim over 3) of {join_names(rolling, 4)}"], rolling)
    if fields := _links_of(model, is_robots & (model.geom_type <= int(mujoco.mjtGeom.mjGEOM_HFIELD)), names):
        yield not_simulated(f"the planes and height fields of {join_names(fields, 4)}", fields)
    if jointed := [name for pair in _jointed_pairs(model, names) for name in pair]:
        yield not_simulated(
            f"a <pair> between links that share a joint ({join_names(dict.fromkeys(jointed), 4)})", jointed
        )
    if asymmetric := _asymmetric_joints(model, names):
        feature = f"the weaker direction of the actuatorfrcrange of {join_names(asymmetric, 4)}"
        yield not_simulated(feature, asymmetric, "These joints get the larger effort limit in both directions.")


def _attributes(element: Element, parent: str) -> Iterator[tuple[str, str, str]]:
    """Yield each tag, attribute and value. A tag that has another meaning inside its parent is `parent/tag`."""
    if element.tag not in IRRELEVANT_TAGS:
        nested = f"{parent}/{element.tag}"
        tag = nested if nested in READ else element.tag
        yield from ((tag, name, text) for name, text in element.attrib.items())
        for child in element:
            yield from _attributes(child, element.tag)


def _by_tag(attributes: Mapping[str, Iterable[str]]) -> list[str]:
    return [f"<{tag.rpartition('/')[2]}> ({join_names(names, 16)})" for tag, names in attributes.items()]


def _links_of(model: Any, geoms: Any, names: Mapping[int, str]) -> list[str]:
    return list(dict.fromkeys(names[body] for body in model.geom_bodyid[geoms].tolist()))


def _jointed_pairs(model: Any, names: Mapping[int, str]) -> Iterator[tuple[str, str]]:
    welded_to = model.body_weldid
    for first, second in zip(model.geom_bodyid[model.pair_geom1], model.geom_bodyid[model.pair_geom2], strict=True):
        carriers = welded_to[model.body_parentid[welded_to[[first, second]]]]
        is_jointed = welded_to[first] == carriers[1] or welded_to[second] == carriers[0]
        if is_jointed and first and second and first in names and second in names:
            yield names[first], names[second]


def _asymmetric_joints(model: Any, names: Mapping[int, str]) -> list[str]:
    low, high = model.jnt_actfrcrange.T
    found = np.flatnonzero(model.jnt_actfrclimited & ~np.isclose(-low, high, rtol=0.01))
    return [model.joint(int(index)).name or f"joint{index}" for index in found if model.jnt_bodyid[index] in names]
