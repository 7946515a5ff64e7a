"""The handlers of the tools that say where things are, and that add and read sensors."""

from dex_isaac_mcp.config.sensors import Sensor
from dex_isaac_mcp.scene import observation
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.sensors import Reading
from dex_isaac_mcp.scene.stats import round_measurement, round_measurements
from dex_isaac_mcp.sim.tools.observe import (
    AddedSensor,
    AddSensor,
    CentreReport,
    LinkReport,
    ObservationReport,
    Observe,
    SensorReport,
)
from dex_isaac_mcp.sim.workbench import Workbench


def observe(command: Observe, bench: Workbench, progress: Progress) -> ObservationReport:
    """Observe the scene, and round what is found."""
    rig = bench.rig
    robot = rig.setup.robot_named(bench.scene.find_robot(command.robot))
    seen = observation.observe(rig, command.links or (), command.sensors, robot, with_efforts=True)
    return ObservationReport(
        time=round(rig.steps * rig.setup.dt, 9),
        links={name: _link_report(state) for name, state in seen.links.items()},
        sensors={name: _sensor_report(rig.sensors[name], reading) for name, reading in seen.sensors.items()},
        base=_link_report(seen.base),
        com=CentreReport(
            round_measurements(seen.com.pos), round_measurements(seen.com.lin_vel), round_measurement(seen.com.mass)
        ),
        efforts={name: round_measurement(effort) for name, effort in seen.efforts.items()},
        link_names=None if command.links or command.sensors else [*rig.setup.model.frame_names, *rig.props],
        warnings=seen.warnings,
    )


def add_sensor(command: AddSensor, bench: Workbench, progress: Progress) -> AddedSensor:
    """Add a sensor, and read it. One that cannot be read is not kept."""
    rig = bench.rig
    sensor = Sensor(**vars(command))
    before = rig.sensors
    bench.scene.put_sensor(sensor)
    try:
        seen = observation.observe(rig, (), [sensor.name], rig.robot, with_efforts=False)
    except BaseException:
        rig.sensors = before
        raise
    reading = seen.sensors[sensor.name]
    if sensor.kind == "wrench" and not _carried_mass(bench, sensor):
        seen.warnings.append(
            f"{sensor.link} has no mass and carries nothing, so the sensor reads 0 until it has a payload or a tool."
        )
    return AddedSensor(sensor.name, _sensor_report(sensor, reading), warnings=seen.warnings)


def _carried_mass(bench: Workbench, sensor: Sensor) -> float:
    model = bench.rig.setup.model
    carried = model.subtree(model.find_frame(sensor.link).link)
    return sum(link.inertial.mass for link in model.links if link.name in carried)


def _link_report(state: observation.LinkState) -> LinkReport:
    return LinkReport(*map(round_measurements, state))


def _sensor_report(sensor: Sensor, reading: Reading) -> SensorReport:
    values = {quantity: round_measurements(numbers) for quantity, numbers in reading.values.items()}
    return SensorReport(sensor.kind, sensor.link, touching=reading.touching, **values)
