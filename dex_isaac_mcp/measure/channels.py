"""Records links, bases and sensors at every step, for a trace."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from dex_isaac_mcp.errors import BadArgumentError
from dex_isaac_mcp.media.charts import Line, Panel
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.bodies import find_place
from dex_isaac_mcp.scene.efforts import applied_efforts, estimate_warning, needs_a_step
from dex_isaac_mcp.scene.observation import centre_of_mass, link_state, select_links, select_sensors
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.scene.sensors import read_sensor
from dex_isaac_mcp.scene.step import Step

_PLOTTED_UNITS = {"pos": "m", "com_pos": "m", "acc": "m/s²", "gyro": "rad/s", "force": "N", "torque": "N·m"}


class Channels:
    """A `Probe` that keeps what it reads. A channel is named `SUBJECT.QUANTITY`, such as `tool0.pos` or `imu.acc`.

    Attributes:
        warnings: Where a reading was not the whole truth, as an ordered set.
        width: How many numbers are recorded in a step.
        efforts: The drives' efforts in each step. Empty on an engine where the drive's law gives them.
    """

    def __init__(self, rig: Rig, links: Sequence[str], sensors: Sequence[str], bases: bool) -> None:
        """Choose what to record. `links` and `sensors` are names or patterns, and `bases` is for every robot's."""
        self._rig = rig
        self._robots = {robot.name: robot.base for robot in rig.setup.robots} if bases else {}
        self._links = list(dict.fromkeys([*self._robots.values(), *select_links(rig, links)]))
        self._sensors = select_sensors(rig, sensors)
        if clashes := [each.name for each in self._sensors if each.kind == "camera" and each.name in self._links]:
            message = f"the camera and the link that are both named {clashes[0]} would have the same columns"
            raise BadArgumentError(message, "Trace only one of them.")
        self._rows: dict[tuple[str, str], list[Array]] = defaultdict(list)
        self.warnings: dict[str, None] = {}
        self.width = 0
        self._reads_efforts = needs_a_step(rig)
        self.efforts: list[Array] = []
        if self.has_subjects:
            with rig.trial(is_observed=False):
                step = Step(rig)
                rig.run(1, Progress())
                self.width = sum(len(values) for _, _, values in self._read(step))

    @property
    def has_subjects(self) -> bool:
        """Whether any link or sensor is recorded."""
        return bool(self._links or self._sensors)

    @property
    def probe(self) -> "Channels | None":
        """What to set as the rig's `probe`. With nothing to read, it is None, and the rig steps at full speed."""
        return self if self.has_subjects or self._reads_efforts else None

    def is_complete(self) -> bool:
        """Whether all that is recorded is still in the scene."""
        rig = self._rig
        has_links = all(name in rig.setup.model.frame_names or name in rig.props for name in self._links)
        return has_links and all(rig.sensors.get(sensor.name) == sensor for sensor in self._sensors)

    def before_step(self) -> None:
        """Part of `Probe`."""
        self._step = Step(self._rig) if self.is_complete() else None

    def after_step(self) -> None:
        """Part of `Probe`."""
        if self._step:
            if self._reads_efforts:
                applied = applied_efforts(self._step)
                self.efforts.append(applied.values)
                if applied.is_estimate.any():
                    self.warnings[estimate_warning(self._rig, "some joints")] = None
            for subject, quantity, values in self._read(self._step):
                self._rows[subject, quantity].append(values.copy())

    def arrays(self, steps: int) -> dict[str, Array]:
        """The first `steps` rows of each channel."""
        return {f"{subject}.{quantity}": np.array(rows[:steps]) for (subject, quantity), rows in self._rows.items()}

    def columns(self, steps: int) -> dict[str, Array]:
        """The same by single numbers, named as in `tool0.pos.x`, `tool0.rot.w` or `lidar.distances.0`."""
        columns = {}
        for name, values in self.arrays(steps).items():
            parts = range(values.shape[1]) if name.endswith(".distances") else "wxyz"[-values.shape[1] :]
            columns.update({f"{name}.{part}": column for part, column in zip(parts, values.T, strict=True)})
        return columns

    def panels(self, times: Array) -> list[Panel]:
        """A panel for each position, and for each vector that a sensor reads."""
        panels = []
        for name, values in self.arrays(len(times)).items():
            if unit := _PLOTTED_UNITS.get(name.rpartition(".")[2]):
                x, y, z = values.T
                lines = [Line("x", times, x, "x"), Line("y", times, y, "y"), Line("z", times, z, "z")]
                panels.append(Panel(name, lines, unit))
        return panels

    def _read(self, step: Step) -> Iterator[tuple[str, str, Array]]:
        rig = self._rig
        for name in self._links:
            for quantity, values in link_state(step.start, find_place(rig, name))._asdict().items():
                yield name, quantity, values
        for robot, base in self._robots.items():
            centre = centre_of_mass(step.start, rig.setup.robot_named(robot))
            yield base, "com_pos", centre.pos
            yield base, "com_vel", centre.lin_vel
        for sensor in self._sensors:
            reading = read_sensor(step, sensor)
            if reading.warning:
                self.warnings[reading.warning] = None
            for quantity, values in reading.values.items():
                yield sensor.name, quantity, values
