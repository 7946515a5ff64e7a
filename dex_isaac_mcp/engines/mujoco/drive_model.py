"""A pass over an ordinary MuJoCo model that prepares it for `drive.Drives`, which must then step it."""

from collections.abc import Sequence
from typing import Any

import mujoco

from dex_isaac_mcp.engines.base import Prop, Setup
from dex_isaac_mcp.engines.mujoco.build import compile_spec, mujoco_errors, scene_spec, tendon_name
from dex_isaac_mcp.engines.mujoco.skin import CONTACT_SKIN
from dex_isaac_mcp.models.model import Joint, Tendon, Wrap

_ALWAYS_ACTIVE_MARGIN = 1e12  # A joint limit with this margin always has its rows in the solver.


def driven_model(setup: Setup, props: Sequence[Prop]) -> Any:
    """Compile the robots and the props into an `MjModel` that has no actuators, and only dummy joint limits."""
    with mujoco_errors():
        spec = scene_spec(setup, props)
        _set_options(spec.option)
        joints = {joint.name: joint for joint in spec.joints}
        tendons = {tendon.name: tendon for tendon in spec.tendons}
        for joint in setup.model.movable:
            _prepare_joint(spec, joints[joint.name], joint, setup.dt)
        for number, tendon in enumerate(setup.model.tendons):
            _make_implicit(spec, tendons[tendon_name(number)], tendon, setup.dt)
        for body in spec.worldbody.bodies:
            if body.name.startswith("prop ") and body.joints:
                for geom in body.geoms:
                    geom.margin = CONTACT_SKIN
        return compile_spec(spec)


def _set_options(option: Any) -> None:
    # Euler integrates the solver's own accelerations. implicitfast works them out again from the forces, and on
    # rows this stiff that turns a solve that stopped short into a blow-up.
    option.integrator = mujoco.mjtIntegrator.mjINT_EULER
    option.tolerance = 1e-10
    # Islands copy the solver rows that the drive rewrites. Auto-reset would hide a divergence.
    for flag in ("ISLAND", "AUTORESET", "EULERDAMP", "ACTUATION", "SENSOR"):
        option.disableflags |= int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{flag}"))


def _prepare_joint(spec: Any, added: Any, joint: Joint, dt: float) -> None:
    """Give a joint the three rows that `Drives` rewrites, through a dummy friction loss and a dummy limit."""
    added.armature = joint.stepped_armature(dt)
    added.damping[0] = joint.stepped_damping(dt)
    added.frictionloss = 1.0
    added.limited = mujoco.mjtLimited.mjLIMITED_TRUE
    added.range = [-1, 1]
    added.margin = _ALWAYS_ACTIVE_MARGIN
    if joint.friction:  # The drive uses the joint's friction row, so its real friction goes on a tendon.
        spec.add_tendon(frictionloss=joint.friction).wrap_joint(joint.name, 1.0)


def _make_implicit(spec: Any, added: Any, tendon: Tendon, dt: float) -> None:
    """Make a tendon's spring and damper implicit, which amounts to more damping and some armature."""
    damping = tendon.damping + dt * tendon.stiffness
    added.damping[0] = damping
    if not any(isinstance(step, Wrap) for step in tendon.path):
        added.armature = dt * damping
    elif tendon.coefficients:
        # MuJoCo allows a tendon that wraps no armature, so that goes on a fixed tendon with the same moment arms.
        carrier = spec.add_tendon(armature=dt * damping)
        for joint, coefficient in tendon.coefficients.items():
            carrier.wrap_joint(joint, coefficient)
