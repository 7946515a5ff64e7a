"""Writes down a robot of a scene as it is now, in the form of a robot JSON."""

from dataclasses import replace

from dex_isaac_mcp.config.gains import Gains
from dex_isaac_mcp.config.robot import RobotConfig
from dex_isaac_mcp.config.sensors import NO_ROTATION
from dex_isaac_mcp.models.transforms import from_quaternion, inverse, to_quaternion, transform
from dex_isaac_mcp.scene.scene import Scene, prefix_of
from dex_isaac_mcp.scene.source import portable_reference


def tuned_config(scene: Scene, name: str) -> RobotConfig:
    """One robot's JSON, with the present place, gains, couplings, payloads, sensors and poses. Names have no prefix.

    Its model is given as an absolute path, a URL or a package path, so the JSON can be saved in any folder.
    """
    robot, rig = scene.contents.robots[name], scene.rig
    model = robot.setup.model
    prefix = prefix_of(name)
    own_frames = {prefix + frame for frame in model.frame_names}
    gains = rig.gains.of_joints({prefix + joint: joint for joint in robot.roles.names})
    sensors = [
        replace(sensor, name=sensor.name.removeprefix(prefix), link=sensor.link.removeprefix(prefix))
        for sensor in rig.sensors.values()
        if sensor.link in own_frames
    ]
    in_file = [sensor for sensor in model.sensors if sensor not in robot.config.sensors]
    config = robot.config
    if name in scene.contents.moved_bases:
        spawned = transform(robot.position, from_quaternion(config.spawn_rot or NO_ROTATION))
        moved = scene.contents.moved_bases[name] @ inverse(model.root_pose) @ spawned
        config = replace(config, spawn_pos=tuple(moved[:3, 3].tolist()), spawn_rot=tuple(to_quaternion(moved).tolist()))
    return replace(
        config,
        usd=portable_reference(robot.options.usd or robot.config.usd, model.source),
        name=robot.name,
        actuator=Gains(**gains).as_actuator(robot.roles),
        couplings=tuple(replace(each, ratio=rig.ratio(prefix + each.follower)) for each in robot.roles.couplings),
        payloads=tuple(
            replace(payload, link=payload.link.removeprefix(prefix))
            for payload in scene.payloads
            if payload.link in own_frames
        ),
        sensors=tuple(sensor for sensor in sensors if sensor not in in_file),
        poses=config.poses | scene.saved_poses(name),
        solver=robot.setup.solver,
    )
