"""Isaac Lab's Cartpole over generated terrain, beside a block named foot with a contact sensor. Usage: FOLDER."""

import argparse
import sys

import gymnasium
import isaaclab.sim as sim
import isaaclab.terrains as terrains
import torch
from isaaclab.app import launch_simulation
from isaaclab.assets import AssetBaseCfg, RigidObjectCfg
from isaaclab.sensors import ContactSensorCfg
from isaaclab_tasks.utils import resolve_task_config

import dex_isaac_mcp

folder = sys.argv.pop()
config, _ = resolve_task_config("Isaac-Cartpole", None)
config.scene.num_envs, config.scene.ground, config.sim.device, config.episode_length_s = 4, None, "cpu", 0.5
kinds = {
    "flat": terrains.MeshPlaneTerrainCfg(proportion=0.5),
    "stairs": terrains.MeshPyramidStairsTerrainCfg(proportion=0.5, step_height_range=(0.05, 0.2), step_width=0.4),
}
generator = terrains.TerrainGeneratorCfg(size=(4, 4), num_rows=3, num_cols=2, curriculum=True, sub_terrains=kinds)
config.scene.terrain = terrains.TerrainImporterCfg(
    prim_path="/World/ground", terrain_generator=generator, visual_material=None
)
block = sim.CuboidCfg(
    size=(0.3, 0.3, 0.3),
    rigid_props=sim.RigidBodyPropertiesCfg(),
    collision_props=sim.CollisionPropertiesCfg(),
    mass_props=sim.MassPropertiesCfg(mass=1),
    activate_contact_sensors=True,
)
solver = config.sim.physics.solver_cfg
solver.njmax, solver.nconmax = 64, 16
pad = sim.CuboidCfg(size=(0.6, 0.6, 0.1), collision_props=sim.CollisionPropertiesCfg())
above = AssetBaseCfg.InitialStateCfg(pos=(1, 0, 1.3))  # This solver takes the terrain for its convex hull.
config.scene.pad = AssetBaseCfg(prim_path="{ENV_REGEX_NS}/pad", spawn=pad, init_state=above)
start = RigidObjectCfg.InitialStateCfg(pos=(1, 0, 1.5))
config.scene.foot = RigidObjectCfg(prim_path="{ENV_REGEX_NS}/foot", spawn=block, init_state=start)
config.scene.touch = ContactSensorCfg(prim_path="{ENV_REGEX_NS}/foot")

with launch_simulation(config, argparse.Namespace(device="cpu")):
    env = gymnasium.make("Isaac-Cartpole", cfg=config)
    env = dex_isaac_mcp.wrap(env, folder, curriculum="terrain", service_every_steps=15)
    env.register_command("levels", lambda: env.unwrapped.scene.terrain.terrain_levels)
    env.reset()
    while True:
        env.step(torch.zeros(4, 1))
