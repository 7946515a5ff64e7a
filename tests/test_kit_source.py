"""The Kit adapter cannot be run here, so what it uses of Isaac Lab is checked against the source of 2.3.2.

The adapter's syntax tree is walked, so a call that is added later is checked too.
"""

import ast
import json
import re
from functools import cache

import pytest
from support import ROOT, isaac_lab

pytestmark = pytest.mark.slow

ADAPTER = [ROOT / "dex_isaac_mcp/engines/isaac" / name for name in ("kit.py", "kit_panel.py", "lab.py", "backend.py")]
HELD = {"self._robot": "isaaclab.assets.Articulation", "self.sim": "isaaclab.sim.SimulationContext"}
HELD["self._robot.data"] = "isaaclab.assets.ArticulationData"
HELD |= {"self._sensor": "isaaclab.sensors.ContactSensor", "self._sensor.data": "isaaclab.sensors.ContactSensorData"}

INHERITED = ("get_physics_dt", "is_playing", "play")  # From Isaac Sim's class, which is not in this source.


def source():
    return isaac_lab("2.3.2") / "isaaclab/source"


@cache
def module(name):
    path = source() / "isaaclab" / name.replace(".", "/")
    is_package = path.is_dir()
    return ast.parse((path / "__init__.py" if is_package else path.with_suffix(".py")).read_text()), is_package


def bound_names(node):
    targets = getattr(node, "targets", None) or [getattr(node, "target", None)]
    return [getattr(node, "name", None), *(getattr(target, "id", None) for target in targets)]


def exported(name, wanted):
    """(module, definition) for a name of a module, through its imports; None if it has no such name."""
    tree, is_package = module(name)
    for node in tree.body:
        if wanted in bound_names(node):
            return name, node
    for node in reversed(tree.body):
        if isinstance(node, ast.ImportFrom) and {wanted, "*"} & {alias.name for alias in node.names}:
            parts = name.split(".")
            origin = ".".join(
                [*(parts[: len(parts) - node.level + is_package] if node.level else []), node.module or ""]
            )
            if origin.startswith("isaaclab") and (found := exported(origin.rstrip("."), wanted)):
                return found
    return None


def members(where, cls):
    found = {}
    for base in cls.bases:
        outer, _, inner = ast.unparse(base).partition(".")
        if parent := exported(where, outer):
            found |= members(*(members(*parent)[inner] if inner else parent))
    return found | {name: (where, node) for node in cls.body for name in bound_names(node) if name}


def resolve(dotted, origins):
    """The definition that an expression of the adapter names, or None where it is not Isaac Lab's."""
    for prefix in sorted(origins, key=len, reverse=True):
        if dotted == prefix or dotted.startswith(prefix + "."):
            found = exported(*origins[prefix].rsplit(".", 1))
            assert found, f"{origins[prefix]} does not exist"
            for attribute in dotted[len(prefix) :].split(".")[1:]:
                if not isinstance(found[1], ast.ClassDef):
                    return None
                if attribute in INHERITED and found[1].name == "SimulationContext":
                    return None
                assert attribute in members(*found), f"{dotted} does not exist"
                found = members(*found)[attribute]
            return found
    return None


def check_call(call, where, definition):
    given = {keyword.arg for keyword in call.keywords}
    if isinstance(definition, ast.ClassDef):
        inside = members(where, definition)
        if "configclass" in map(ast.unparse, definition.decorator_list):
            needed = {
                name
                for name, (_, node) in inside.items()
                if getattr(getattr(node, "value", None), "id", "") == "MISSING"
            }
            assert needed <= given <= set(inside) and not call.args, ast.unparse(call)
            return
        if definition.name == "AppLauncher":  # It takes a dict of options, and reads each by name.
            assert all(
                re.search(rf"launcher_args(\.pop\(|\.get\(|\[)'{key}'", ast.unparse(definition)) for key in given
            )
            return
        definition = inside["__init__"][1]
    names = [argument.arg for argument in definition.args.args if argument.arg != "self"]
    required = set(names[len(call.args) : len(names) - len(definition.args.defaults)])
    assert required <= given <= set(names[len(call.args) :]) and len(call.args) <= len(names), ast.unparse(call)


def check(text):
    """Returns how many calls were checked."""
    tree, calls = ast.parse(text), 0
    imports = [
        node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and node.module.startswith("isaaclab")
    ]
    origins = HELD | {alias.name: f"{node.module}.{alias.name}" for node in imports for alias in node.names}
    for name in origins:
        resolve(name, origins)
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            resolve(ast.unparse(node), origins)
        if isinstance(node, ast.Call) and (found := resolve(ast.unparse(node.func), origins)):
            check_call(node, *found)
            calls += 1
    return calls


def test_every_name_argument_and_config_field_exists():
    assert sum(check(path.read_text()) for path in ADAPTER) >= 30


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("limits=self._order.write(effort)", "limit=self._order.write(effort)"),
        ("self._robot.write_data_to_sim()", "self._robot.write_to_sim()"),
        ("data.root_com_vel_w", "data.root_com_vel"),
        ("SimulationCfg(dt=", "SimulationCfg(step="),
        ("enable_cameras=True", "cameras=True"),
        ("import delete_prim", "import delete_prim, remove_prim"),
        ("self._robot.update(dt=self._dt)", "self._robot.update()"),
    ],
)
def test_the_check_catches_a_slip(right, wrong):
    text = ADAPTER[0].read_text()
    source()
    assert right in text
    with pytest.raises(AssertionError):
        check(text.replace(right, wrong))


@pytest.mark.parametrize(
    "usage",
    [
        "rep.create.render_product(",
        'rep.AnnotatorRegistry.get_annotator("rgb", device="cpu")',
        ".attach([",
        ".get_data()",
        ".detach([",
        *(f".{name}()" for name in INHERITED),
        "Rt.Xformable(",
        ".GetFabricHierarchyWorldMatrixAttr()",
        ".ExtractTranslation()",
        ".ExtractRotationQuat()",
        "ui.Window(",
        "ui.SimpleBoolModel(",
        "ui.CheckBox(model=",
        ".add_value_changed_fn(",
    ],
)
def test_isaac_lab_makes_the_same_kit_call(usage):
    assert usage in "".join(path.read_text() for path in ADAPTER)
    assert any(usage in path.read_text() for path in (source() / "isaaclab/isaaclab").rglob("*.py"))


@pytest.mark.parametrize("robot", ["franka", "allegro_hand"])
def test_nvidias_assets_are_where_isaac_lab_has_them(robot):
    usd = json.loads((ROOT / f"examples/robots/isaac_{robot}.json").read_text())["usd"]
    assert f'f"{usd}"' in (source() / f"isaaclab_assets/isaaclab_assets/robots/{robot.split('_')[0]}.py").read_text()
