"""The datasheet figures of some common servos, which `motor` in the robot JSON's `actuator` selects by name."""

import math
from typing import NamedTuple

from dex_isaac_mcp.core.rounding import significant
from dex_isaac_mcp.errors import not_found

_ROBOTIS = "https://emanual.robotis.com/docs/en/dxl/x/"
_KG_CM = 0.0980665  # N·m


class Servo(NamedTuple):
    """A servo at one supply voltage, with its figures at the output shaft.

    Attributes:
        stall_torque: In N·m.
        no_load_rpm: In revolutions per minute.
        encoder_counts: In one revolution.
        source: Where the figures are published.
    """

    volts: float
    stall_torque: float
    no_load_rpm: float
    encoder_counts: int
    source: str

    @property
    def parameters(self) -> dict[str, float]:
        """The values of `actuator` that it stands for.

        There is no backlash among them. These servos read their output shaft, so their controllers take up the play.
        """
        values = {
            "effort": self.stall_torque,
            "stall_torque": self.stall_torque,
            "no_load_speed": self.no_load_rpm * math.tau / 60,
            "encoder_step": math.tau / self.encoder_counts,
        }
        return {name: significant(value, 4) for name, value in values.items()}


SERVOS = {
    "xl330-m077": Servo(5.0, 0.215, 383, 4096, _ROBOTIS + "xl330-m077/"),
    "xl330-m288": Servo(5.0, 0.52, 103, 4096, _ROBOTIS + "xl330-m288/"),
    "xl430-w250": Servo(11.1, 1.4, 57, 4096, _ROBOTIS + "xl430-w250/"),
    "xm430-w350": Servo(12.0, 4.1, 46, 4096, _ROBOTIS + "xm430-w350/"),
    "xm540-w270": Servo(12.0, 10.6, 30, 4096, _ROBOTIS + "xm540-w270/"),
    "sts3215": Servo(
        7.4,
        19.5 * _KG_CM,
        52,
        4096,
        "https://littlebirdelectronics.com.au/products/st3215-serial-bus-servo-19-5kg-7-4v-360-magnetic-encoder",
    ),
}


def find_servo(name: str) -> Servo:
    """Look up a servo, whatever the letter case and the separator in its name. Raises `NotFoundError`."""
    key = "-".join(name.lower().replace("_", " ").split())
    if key not in SERVOS:
        raise not_found("motor", name, SERVOS)
    return SERVOS[key]
