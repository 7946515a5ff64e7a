"""Puts a policy's robot, and its prop if it has one, into a scene."""

from functools import partial

from dex_isaac_mcp.engines.registry import start_backend
from dex_isaac_mcp.models.load import locate_model
from dex_isaac_mcp.policy.files import PolicyFile
from dex_isaac_mcp.scene.load import LoadedRobot
from dex_isaac_mcp.scene.props import spawn_prop
from dex_isaac_mcp.scene.scene import Scene


def new_scene(file: PolicyFile, robot: LoadedRobot) -> Scene:
    """Make a scene in this process, on the embedded engine that the robot was loaded for."""
    settings = file.settings
    scene = Scene(robot, start_backend(robot.options.engine, None, False, settings, settings.cache).create)
    put_prop(scene, file)
    return scene


def put_prop(scene: Scene, file: PolicyFile) -> None:
    """Put the policy's prop where it starts, in place of any prop of its name."""
    prop = file.config.prop
    if prop:
        if prop.name in scene.rig.props:
            scene.remove(prop.name)
        cache = file.settings.cache
        spawn_prop(scene, prop, partial(locate_model, folders=[file.path.parent], cache=cache), cache)
