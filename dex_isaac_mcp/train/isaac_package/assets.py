"""Writes a task's robot, ground and props for Isaac Lab, and gives the configs that spawn them."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pxr import Usd, UsdGeom, UsdPhysics, UsdShade

from dex_isaac_mcp.engines.base import Setup
from dex_isaac_mcp.engines.isaac.actuator_configs import actuator_warnings
from dex_isaac_mcp.engines.isaac.export import config_constant, write_articulation_config
from dex_isaac_mcp.engines.isaac.newton_drive import steadying_armature
from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.models.chains import Tip
from dex_isaac_mcp.models.dynamics import dynamics_of, free_inertias
from dex_isaac_mcp.models.kinematics import link_poses
from dex_isaac_mcp.models.shapes import DEFAULT_FRICTION
from dex_isaac_mcp.models.transforms import Array, inverse, to_quaternion, transform
from dex_isaac_mcp.models.usd import writer
from dex_isaac_mcp.robot.export import losses_in_copy
from dex_isaac_mcp.tasks.scene import TaskScene
from dex_isaac_mcp.tasks.terrain import KINDS, LEVELS, Terrain
from dex_isaac_mcp.train.isaac_package.source import Call, Name
from dex_isaac_mcp.train.tools.tasks import IsaacLabRelease

# A contact takes the greater of its two frictions. So the ground has next to none, and the robot's shapes have at least
# that of the engine's floor: a lower friction can then be drawn for them.
GROUND_FRICTION = 0.01
_LINKS = "{ENV_REGEX_NS}/Robot/placed/model/links"


class Assets:
    """A scene in Isaac Lab's names. Links that are welded together are one rigid body there.

    Attributes:
        joints: Each movable joint's name in Isaac Lab, by its name in the model and in that order.
        bodies: For each link and named frame, the rigid body that it is part of.
        robot_constant: The name of the robot's config in robot.py.
    """

    def __init__(self, scene: TaskScene, release: IsaacLabRelease) -> None:
        self._scene = scene
        self._is_3 = release == "3.0"
        self.joints = writer.identifiers(scene.robot.roles.names)
        self.bodies = writer.body_names(scene.setup.model)
        self.robot_constant = config_constant(scene.robot.name)

    def write(self, folder: Path) -> list[str]:
        """Write the files into the package's folder. Gives a sentence for each way in which the robot differs there."""
        scene, gains = self._scene, self._scene.robot.gains
        setup, steadied = self._setup_for_isaac_lab()
        write_articulation_config(
            scene.robot.name, setup, gains, self._is_3, folder / "robot.py", folder / "robot_usd", keep_frames=False
        )
        for name, prop in scene.props.items():
            writer.write_object(prop.link, True, folder / f"{name}.usda")
        if scene.terrain:
            np.save(folder / "terms" / "heights.npy", scene.terrain.full_squares().astype(np.float32))
        elif setup.ground:
            _write_ground(folder / "ground.usda")
        for path in (*folder.glob("*.usda"), folder / "robot_usd" / "model.usdc"):
            _let_greater_friction_count(path)
        differences = actuator_warnings(setup, gains)
        if lost := losses_in_copy(setup.model):
            differences.append(f"These parts of the robot are left out: {join_names(lost)}.")
        if steadied:
            amounts = (f"{name} by {steadied[name]:.2g}" for name in sorted(steadied, key=lambda name: -steadied[name]))
            differences.append(
                "Under Newton, a joint with less inertia than dt * (damping + dt * stiffness) can oscillate at its "
                "effort limit. So robot.py raises these joints' armature to make that up, in kg·m² or kg, which slows "
                f"hard moves: {join_names(amounts, 6)}. A shorter physics step needs less."
            )
        return differences

    def configs(self) -> dict[str, Any]:
        """The fields of the scene's config."""
        scene = self._scene
        fields: dict[str, Any] = {"robot": Name(self.robot_constant)}
        if scene.terrain:
            fields["terrain"] = self._terrain(scene.terrain)
        elif scene.setup.ground:
            fields["ground"] = Call(
                "AssetBaseCfg", prim_path="/World/ground", spawn=_usd_file("ground"), collision_group=-1
            )
        for name, prop in scene.props.items():
            place = {"pos": tuple(prop.pose[:3, 3]), "rot": self._quaternion(prop.pose)}
            start = Call("RigidObjectCfg.InitialStateCfg", **place)
            fields[name] = Call(
                "RigidObjectCfg", prim_path="{ENV_REGEX_NS}/" + name, spawn=_usd_file(name), init_state=start
            )
        if scene.contact_links:
            bodies = "|".join(self.bodies[link] for link in scene.contact_links)
            fields["contact_forces"] = Call("ContactSensorCfg", prim_path=f"{_LINKS}/({bodies})")
        light = Call("sim_utils.DomeLightCfg", intensity=2000.0)
        return fields | {"light": Call("AssetBaseCfg", prim_path="/World/light", spawn=light)}

    def frame(self, point: Tip) -> Call:
        """The config of a point on a link, a named frame or a prop."""
        if point.link in self._scene.props:
            return Call("terms.state.FrameCfg", body_name=point.link, asset_name=point.link)
        model = self._scene.setup.model
        link, in_link = model.find_frame(point.link)
        poses = link_poses(model, {})
        pose = (inverse(poses[model.welded_to[link]]) @ poses[link] @ in_link @ transform(point.offset)).round(8)
        return Call(
            "terms.state.FrameCfg",
            body_name=self.bodies[link],
            pos=tuple(pose[:3, 3]) if pose[:3, 3].any() else None,
            rot=None if np.allclose(pose[:3, :3], np.eye(3), atol=1e-7) else self._quaternion(pose),
        )

    def _quaternion(self, pose: Array) -> tuple[float, ...]:
        return tuple(np.roll(to_quaternion(pose), -1 if self._is_3 else 0).round(8))

    def _setup_for_isaac_lab(self) -> tuple[Setup, dict[str, float]]:
        """Also gives the armature that has been added, by joint."""
        setup, gains = self._scene.setup, self._scene.robot.gains
        model = setup.model
        names = [joint.name for joint in model.movable]
        added = dict.fromkeys(names, 0.0)
        if self._is_3:
            dynamics = dynamics_of(model)
            inertias = free_inertias(dynamics.mass_matrix(dynamics.link_poses(setup.start)))
            stiffness, damping = (np.array([each[name] for name in names]) for each in (gains.stiffness, gains.damping))
            added = dict(zip(names, steadying_armature(stiffness, damping, inertias, setup.dt).tolist(), strict=True))
        least = DEFAULT_FRICTION if setup.ground else 0.0
        links = [
            replace(link, colliders=tuple(replace(geom, friction=max(geom.friction, least)) for geom in link.colliders))
            for link in model.links
        ]
        joints = [replace(joint, armature=joint.armature + added.get(joint.name, 0)) for joint in model.joints]
        # A package that is to be moved must hold the whole robot, and not refer to the user's own USD.
        model = replace(model, links=tuple(links), joints=tuple(joints), edited_because="it is part of a package")
        return replace(setup, model=model), {name: amount for name, amount in added.items() if amount}

    def _terrain(self, terrain: Terrain) -> Call:
        as_heightfield = True if self._is_3 else None
        squares = {
            kind: Call("terms.ground.SquareCfg", kind=number, convert_to_heightfield=as_heightfield)
            for number, kind in enumerate(KINDS)
        }
        generator = Call(
            "TerrainGeneratorCfg",
            size=(2 * terrain.half_width,) * 2,
            horizontal_scale=terrain.spacing,
            num_rows=LEVELS,
            num_cols=len(KINDS),
            curriculum=True,
            sub_terrains=squares,
        )
        material = Call(
            "sim_utils.RigidBodyMaterialCfg",
            static_friction=GROUND_FRICTION,
            dynamic_friction=GROUND_FRICTION,
            friction_combine_mode="max",
        )
        return Call(
            "TerrainImporterCfg",
            prim_path="/World/ground",
            terrain_generator=generator,
            max_init_terrain_level=0,
            physics_material=material,
            visual_material=Name("None"),
        )


def _usd_file(name: str) -> Call:
    return Call("sim_utils.UsdFileCfg", usd_path=Name(f"str(HERE / '{name}.usda')"))


def _let_greater_friction_count(path: Path) -> None:
    """That is Newton's rule. By default, PhysX would take the mean of a contact's two frictions."""
    stage = Usd.Stage.Open(str(path))
    for prim in stage.Traverse():
        if prim.HasAPI(UsdPhysics.MaterialAPI):
            writer.author(prim, "PhysxMaterialAPI", {"physxMaterial:frictionCombineMode": "max"})
    stage.GetRootLayer().Save()


def _write_ground(path: Path) -> None:
    """Isaac Lab's own ground plane would have to be downloaded."""
    stage = writer.new_stage("/Ground")
    plane = UsdGeom.Plane.Define(stage, "/Ground/plane")
    plane.CreateAxisAttr("Z")
    plane.CreateWidthAttr(1000.0)
    plane.CreateLengthAttr(1000.0)
    UsdPhysics.CollisionAPI.Apply(plane.GetPrim())
    material = UsdShade.Material.Define(stage, "/Ground/material")
    physics = UsdPhysics.MaterialAPI.Apply(material.GetPrim())
    physics.CreateStaticFrictionAttr(GROUND_FRICTION)
    physics.CreateDynamicFrictionAttr(GROUND_FRICTION)
    UsdShade.MaterialBindingAPI.Apply(plane.GetPrim()).Bind(material, materialPurpose="physics")
    stage.GetRootLayer().Export(str(path))
