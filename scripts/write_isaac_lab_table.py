#!/usr/bin/env python3
"""Write the names and signatures of Isaac Lab 2.3.2 that the Kit adapter and exported tasks are checked against.

Usage: write_isaac_lab_table.py CHECKOUT, a checkout of isaac-sim/IsaacLab at the tag v2.3.2. Its source is parsed, and
never imported. To use another class or function in either, add it to NAMES and run this again.
"""

import ast
import json
import re
import sys
from pathlib import Path
from typing import Any, NamedTuple

TABLE = Path(__file__).resolve().parent.parent / "tests" / "data" / "isaac" / "lab_2.3.2.json"
RELEASE = "2.3.2"
NAMES = {
    "isaaclab.actuators": "DCMotorCfg DelayedPDActuatorCfg ImplicitActuatorCfg",
    "isaaclab.app": "AppLauncher",
    "isaaclab.assets": """
        Articulation ArticulationCfg ArticulationData AssetBaseCfg RigidObject RigidObjectCfg RigidObjectData
    """,
    "isaaclab.envs": "ManagerBasedRLEnv ManagerBasedRLEnvCfg",
    "isaaclab.envs.mdp": """
        JointPositionActionCfg action_rate_l2 ang_vel_xy_l2 bad_orientation base_ang_vel base_height_l2 base_pos_z
        current_time_s flat_orientation_l2 generated_commands is_alive joint_effort joint_pos joint_pos_rel
        joint_torques_l2 joint_vel joint_vel_l2 last_action projected_gravity push_by_setting_velocity
        randomize_actuator_gains randomize_rigid_body_com randomize_rigid_body_mass randomize_rigid_body_material
        reset_joints_by_offset reset_root_state_uniform reset_scene_to_default root_ang_vel_w root_height_below_minimum
        time_out track_ang_vel_z_exp
    """,
    "isaaclab.envs.mdp.actions.actions_cfg": "JointPositionActionCfg",
    "isaaclab.envs.mdp.actions.joint_actions": "JointPositionAction",
    "isaaclab.managers": """
        ActionManager CommandManager CommandTerm CommandTermCfg CurriculumTermCfg EventManager EventTermCfg
        ManagerTermBaseCfg ObservationGroupCfg ObservationTermCfg RewardManager RewardTermCfg SceneEntityCfg
        TerminationManager TerminationTermCfg
    """,
    "isaaclab.scene": "InteractiveScene InteractiveSceneCfg",
    "isaaclab.sensors": "ContactSensor ContactSensorCfg ContactSensorData",
    "isaaclab.sim": """
        DomeLightCfg RigidBodyMaterialCfg SimulationCfg SimulationContext UsdFileCfg delete_prim get_current_stage
        spawn_from_usd
    """,
    "isaaclab.terrains": "SubTerrainBaseCfg TerrainGeneratorCfg TerrainImporter TerrainImporterCfg",
    "isaaclab.utils": "configclass",
    "isaaclab.utils.math": "matrix_from_quat quat_apply quat_from_angle_axis quat_from_matrix quat_mul",
    "isaaclab.utils.modifiers": "ModifierCfg bias clip",
    "isaaclab.utils.noise": "UniformNoiseCfg",
    "isaaclab.utils.assets": "ISAACLAB_NUCLEUS_DIR ISAAC_NUCLEUS_DIR",
}
# Of these, the private members count too: an exported task subclasses them, or reads what they have no method for.
WITH_PRIVATE = ("CommandTerm", "JointPositionAction", "ManagerBasedRLEnv", "RewardManager")
# Kit has no source to read, so Isaac Lab's own calls of these are the evidence for them.
KIT_CALLS = """
CheckBox ExtractRotationQuat ExtractTranslation GetFabricHierarchyWorldMatrixAttr SimpleBoolModel Window
Xformable add_value_changed_fn attach detach get_annotator get_data is_playing play render_product
"""
ROBOTS = ("allegro", "franka")


class Definition(NamedTuple):
    module: str
    node: Any


class Source:
    """The package `isaaclab` of a checkout."""

    def __init__(self, checkout: Path) -> None:
        self.top = checkout / "source" / "isaaclab"

    def exported(self, module: str, name: str) -> Definition | None:
        """What a name of a module stands for, followed through the module's imports."""
        path = self.top / module.replace(".", "/")
        if not (path.is_dir() or path.with_suffix(".py").is_file()):
            return None
        tree = parsed(path / "__init__.py" if path.is_dir() else path.with_suffix(".py"))
        for node in tree.body:
            if name in bound_names(node):
                return Definition(module, node)
        package = module.split(".") if path.is_dir() else module.split(".")[:-1]
        for node in reversed(tree.body):
            if isinstance(node, ast.ImportFrom) and {name, "*"} & {alias.name for alias in node.names}:
                above = package[: len(package) + 1 - node.level] if node.level else []
                origin = ".".join([*above, *filter(None, [node.module])])
                if origin.partition(".")[0] == "isaaclab" and (found := self.exported(origin, name)):
                    return found
        return None

    def members(self, cls: Definition) -> dict[str, Definition]:
        """With those that it inherits from Isaac Lab's own classes."""
        found: dict[str, Definition] = {}
        for base in cls.node.bases:
            outer, _, inner = ast.unparse(base).partition(".")
            if parent := self.exported(cls.module, outer):
                found |= self.members(self.members(parent)[inner] if inner else parent)
            elif inner and (parent := self.exported(f"{cls.module.rpartition('.')[0]}.{outer}", inner)):
                found |= self.members(parent)  # `outer` is a module beside this one.
        assigned = {name: Definition(cls.module, None) for name in assigned_to_self(cls.node)}
        own = {name: Definition(cls.module, node) for node in cls.node.body for name in bound_names(node)}
        return assigned | found | own

    def rows(self, name: str, definition: Definition) -> dict[str, Any]:
        """A row for it and for each public member: the signature of what can be called, and otherwise None."""
        node = definition.node
        if not isinstance(node, ast.ClassDef):
            is_function = isinstance(node, ast.FunctionDef) and not is_property(node)
            return {name: signature(node) if is_function else None}
        members = self.members(definition)
        hidden = "__" if node.name in WITH_PRIVATE else "_"
        public = {key: each for key, each in sorted(members.items()) if key == "__call__" or not key.startswith(hidden)}
        if "configclass" in map(ast.unparse, node.decorator_list):
            values = {key: each.node.value for key, each in public.items() if isinstance(each.node, ast.AnnAssign)}
            needed = [key for key, value in values.items() if getattr(value, "id", None) == "MISSING"]
            own = {"keywords": list(values), "required": needed}
            if node.name == "SceneEntityCfg":  # Its first field is given by place, as in Isaac Lab's own tasks.
                own["arguments"] = [
                    next(ast.unparse(each.target) for each in node.body if isinstance(each, ast.AnnAssign))
                ]
        elif node.name == "AppLauncher":  # It takes any keyword, and looks for these.
            options = re.findall(r"launcher_args(?:\.pop\(|\.get\(|\[)'(\w+)'", ast.unparse(node))
            own = {"keywords": sorted(set(options)), "required": []}
        else:
            own = signature(members["__init__"].node) if "__init__" in members else {"required": []}
        rows = {name: own}
        for key, member in public.items():
            rows |= self.rows(f"{name}.{key}", member)
        return rows

    def kit_calls(self) -> dict[str, list[str]]:
        """For each of KIT_CALLS that Isaac Lab or its tests make, the keywords that it gives."""
        found: dict[str, set[str]] = {}
        for path in self.top.rglob("*.py"):
            for node in ast.walk(parsed(path)):
                if isinstance(node, ast.Call) and (name := getattr(node.func, "attr", "")) in KIT_CALLS.split():
                    found.setdefault(name, set()).update(each.arg for each in node.keywords if each.arg)
        return {name: sorted(keywords) for name, keywords in sorted(found.items())}


def parsed(path: Path) -> ast.Module:
    return ast.parse(path.read_text("utf-8"))


def bound_names(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.ClassDef | ast.FunctionDef):
        return [node.name]
    targets = getattr(node, "targets", None) or [getattr(node, "target", None)]
    return [target.id for target in targets if isinstance(target, ast.Name)]


def assigned_to_self(cls: ast.ClassDef) -> list[str]:
    stored = (node for node in ast.walk(cls) if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store))
    return [node.attr for node in stored if ast.unparse(node.value) == "self"]


def is_property(function: ast.FunctionDef) -> bool:
    return any(re.fullmatch(r"property|\w+\.setter", ast.unparse(each)) for each in function.decorator_list)


def signature(function: ast.FunctionDef) -> dict[str, list[str]]:
    names = [each.arg for each in function.args.args if each.arg not in ("self", "cls")]
    return {"arguments": names, "required": names[: len(names) - len(function.args.defaults)]}


def asset_paths(checkout: Path) -> list[str]:
    folder = checkout / "source" / "isaaclab_assets" / "isaaclab_assets" / "robots"
    text = "".join((folder / f"{robot}.py").read_text("utf-8") for robot in ROBOTS)
    return sorted(set(re.findall(r"\{ISAAC\w*_NUCLEUS_DIR\}[\w/.]+", text)))


def main() -> None:
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    checkout = Path(sys.argv[1])
    if not (checkout / "VERSION").is_file() or (checkout / "VERSION").read_text().strip() != RELEASE:
        raise SystemExit(f"{checkout} is not a checkout of Isaac Lab {RELEASE}. Check out the tag v{RELEASE}.")
    source, names = Source(checkout), dict[str, Any]()
    for module, wanted in NAMES.items():
        for name in wanted.split():
            if not (definition := source.exported(module, name)):
                raise SystemExit(f"{module} has no {name}. Correct NAMES.")
            names |= source.rows(f"{module}.{name}", definition)
    about = {"version": 1, "source": f"isaac-sim/IsaacLab v{RELEASE} (BSD-3-Clause)", "assets": asset_paths(checkout)}
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in about.items()]
    for key, rows in (("kit_calls", source.kit_calls()), ("names", names)):  # A row a line keeps a diff readable.
        body = ",\n".join(f"  {json.dumps(name)}: {json.dumps(row)}" for name, row in rows.items())
        lines.append(f'"{key}": {{\n{body}\n}}')
    TABLE.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


if __name__ == "__main__":
    main()
