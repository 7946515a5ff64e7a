"""What the loads demand of each joint before any step is tried, and how the final gains bear them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from dex_isaac_mcp.config.gains import Gains
from dex_isaac_mcp.measure.tools.response import Autotune, Limit, MeasuredGains, TunedJoint
from dex_isaac_mcp.measure.tuning.conditions import Conditions
from dex_isaac_mcp.measure.tuning.drives import AIMED_ERROR
from dex_isaac_mcp.measure.tuning.standing import Standing, Stood
from dex_isaac_mcp.measure.tuning.statics import Statics
from dex_isaac_mcp.scene.linkage import coupled_joints
from dex_isaac_mcp.scene.moves import USUAL_STEP
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.scene.stats import round_estimate


class Demands:
    """The least stiffness that each joint needs for its loads, and the joints for which none will do.

    Args:
        loaded: The robot as the user has it.
        fixed: The same with its base fixed.
        max_errors: The joints to tune, each with the error that it may have at rest.

    Attributes:
        least_stiffness: By joint.
        preferred_lags: For the joints that stand, the damping over the stiffness that they should not need to pass.
        obstacles: For each joint that no gains can help, the limit that is in its way and the reason in words.
        grip_force: What each fingertip can press with, in N. It is 0 if no finger is tuned.
        standing: The copy that stands. None if the robot is not to stand, or could not be made to.
        why_not_standing: In the second case, the reason.
        is_tool_reachable: Whether some stiffness meets `max_tip_error`.
        too_weak_for_tool: The joints that carry the tool, tuned or not, and that cannot hold it in every pose.
    """

    def __init__(
        self,
        loaded: Rig,
        fixed: Rig,
        command: Autotune,
        conditions: Conditions,
        max_errors: Mapping[str, float],
        progress: Progress,
    ) -> None:
        self._rig = fixed
        self._max_errors = max_errors
        self.statics = Statics(fixed, conditions, command.poses > 1, progress)
        self.obstacles: dict[str, tuple[Limit | None, str]] = {}
        self._for_sag = {name: self._error_left_for_sag(name) for name in max_errors}
        self.least_stiffness = {name: self._stiffness_for_weight(name) for name in max_errors}
        self.grip_force = self._demand_grip(conditions, is_asked=command.grip_force is not None)
        self.standing: Standing | None = None
        self.why_not_standing = ""
        self.preferred_lags: dict[str, float] = {}
        if conditions.legs:
            self._demand_standing(loaded, conditions, bool(command.stance), progress)
        holding = self.statics.loads.holding
        self.too_weak_for_tool = [
            name for name in conditions.tool_joints if holding[name] > fixed.gains.holding_limit(name)
        ]
        self.is_tool_reachable = True
        if command.max_tip_error:
            raised = self.statics.stiffness_for_tool(AIMED_ERROR * command.max_tip_error, self.least_stiffness)
            self.is_tool_reachable = raised is not None
            self.least_stiffness = raised or self.least_stiffness

    def judge(self, rows: Sequence[TunedJoint], gains: Gains) -> list[TunedJoint]:
        """Stand the robot with the gains that the search ended with, and add the loads and errors to these rows."""
        stood = self.standing.stand(gains) if self.standing else None
        if self.standing and not stood:
            self.standing, self.why_not_standing = None, "it falls over with the gains that the joints end with"
        return [self._with_errors(row, gains, stood) for row in rows]

    def _with_errors(self, row: TunedJoint, gains: Gains, stood: Stood | None) -> TunedJoint:
        """Add a joint's loads and errors with the final gains to its row, and fail it if it stands too far off."""
        name, loads = row.joint, self.statics.loads
        can_hold = row.stiffness and loads.holding[name] <= gains.holding_limit(name)
        row = replace(
            row,
            worst_load=round_estimate(max(loads.holding[name], stood.efforts[name] if stood else 0)),
            worst_error=round_estimate(loads.sagging[name] / row.stiffness + gains.play(name)) if can_hold else None,
            standing_error=round_estimate(stood.errors[name]) if stood else None,
        )
        if not row.met or not stood or stood.errors[name] <= self._max_errors[name]:
            return row
        error = f"{row.standing_error:g} {self._rig.joint(name).unit}"
        return replace(
            row,
            met=False,
            reason=f"With the best gains found, the joint stands {error} from its target. Fix the other joints first.",
            stiffness=self._rig.gains.stiffness[name],
            damping=self._rig.gains.damping[name],
            best=MeasuredGains(row.stiffness, row.damping, row.after) if row.after else None,
        )

    def _error_left_for_sag(self, name: str) -> float:
        gains, allowed = self._rig.gains, self._max_errors[name]
        if gains.play(name) < allowed:
            return allowed - gains.play(name)
        limit: Limit = (
            "backlash" if gains.value("backlash", name) > gains.value("encoder_step", name) else "encoder_step"
        )
        play = f"{gains.play(name):.3g} {self._rig.joint(name).unit}"
        reason = (
            f"At any stiffness, its {limit} lets the joint rest {play} from its target. Raise `max_error` above that."
        )
        self.obstacles[name] = limit, reason
        return allowed

    def _stiffness_for_weight(self, name: str) -> float:
        rig, loads = self._rig, self.statics.loads
        model_joint = rig.setup.model.movable[rig.index[name]]
        # How a linkage or a spring shares a load is only estimated, so such a joint is not failed for it.
        if len(coupled_joints(rig, name)) == 1 and not model_joint.spring:
            self._check_strength(name, loads.holding[name], "hold its load in every pose", "one pose needs")
        return loads.sagging[name] / (AIMED_ERROR * self._for_sag[name])

    def _demand_grip(self, conditions: Conditions, is_asked: bool) -> float:
        """A fingertip is to press with the grip force once its joints' targets are a usual step beyond the object."""
        rig, loads = self._rig, self.statics.loads
        fingers = [name for name in self._max_errors if name in conditions.fingers and loads.levers[name]]
        force = conditions.grip_force if fingers else 0.0
        for name in fingers:
            if is_asked:
                needed = force * loads.levers[name] + loads.holding[name]
                self._check_strength(name, needed, f"press with {force:g} N", "that needs")
            elif name not in self.obstacles:
                force = min(force, max(rig.gains.holding_limit(name) - loads.holding[name], 0) / loads.levers[name])
        for name in fingers:
            pressing = (force * loads.levers[name] + loads.sagging[name]) / USUAL_STEP[rig.joint(name).unit]
            holding_now = rig.gains.stiffness[name] if conditions.held else 0.0  # Softer fingers could drop it.
            self.least_stiffness[name] = max(self.least_stiffness[name], pressing, holding_now)
        return force

    def _demand_standing(self, loaded: Rig, conditions: Conditions, is_asked: bool, progress: Progress) -> None:
        standing = Standing.of(loaded, conditions, progress)
        stiffness = standing.stiffness(self.least_stiffness, self._for_sag) if standing else None
        if standing is None:
            self.why_not_standing = "that takes a copy of the robot by itself, so load it alone, on any engine but Kit"
        elif stiffness is None:
            self.why_not_standing = (
                "it falls over in that stance at any stiffness, so it needs another `stance`, higher effort limits or "
                "a controller that keeps its balance"
            )
        else:
            self.standing, self.least_stiffness = standing, stiffness
            self.preferred_lags = standing.lags(self._for_sag)
            for name, effort in standing.last_efforts.items():
                if name in stiffness and effort >= 0.99 * loaded.gains.holding_limit(name):
                    self._check_strength(name, 1.01 * effort / 0.99, "carry the robot", "standing needs at least")
        if self.why_not_standing and is_asked:
            for name in {joint.name for leg in conditions.legs for joint in leg.joints}.intersection(self._max_errors):
                self.obstacles[name] = None, f"The robot could not be stood: {self.why_not_standing}."

    def _check_strength(self, name: str, needed: float, task: str, what_needs: str) -> None:
        gains, unit = self._rig.gains, self._rig.joint(name).effort_unit
        if needed > gains.holding_limit(name):
            limit = gains.effort_limit_name(name)
            title = "effort limit" if limit == "effort" else "stall torque"
            self.obstacles[name] = (
                limit,
                (
                    f"The joint cannot {task}: its {title} is {gains.holding_limit(name):g} {unit}, and {what_needs} "
                    f"{needed:.3g} {unit}. Raise the {title}, or ask for less."
                ),
            )
