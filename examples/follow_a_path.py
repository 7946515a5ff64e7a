"""Make the arm's first joint follow a sine wave at 60 Hz, with soft gains and with stiff ones, and print the error.

A control loop makes many small calls, so it keeps one `Client` connection open. A `Client` reaches the simulator
directly, and names the tool `sim_step` as `step`.
"""

import math

from dex_isaac_mcp.host import Host
from dex_isaac_mcp.protocol import Client

CONTROL_HZ = 60
STEPS_PER_CONTROL = 2  # Physics runs at 120 Hz.


def follow_sine(sim: Client, seconds: int = 4) -> float:
    """Swing `yaw` by 0.5 rad each way, once in 2 s. Returns the largest error, in rad."""
    largest_error = 0.0
    for tick in range(seconds * CONTROL_HZ):
        target = 0.5 * math.sin(math.pi * tick / CONTROL_HZ)
        sim.call("set_targets", positions={"yaw": target})
        sim.call("step", n=STEPS_PER_CONTROL)
        state = sim.call("get_joint_state")
        angle = state["pos"][state["names"].index("yaw")]
        largest_error = max(largest_error, abs(angle - target))
    return largest_error


def main() -> None:
    host = Host()
    host.call("sim_reload", robot="arm")  # Starts the simulator, or replaces the robot of the one that is up.
    try:
        with Client() as sim:
            for stiffness in (50, 500):
                sim.call("reset")
                sim.call("set_params", stiffness={"yaw": stiffness}, damping={"yaw": 10})
                print(f"stiffness={stiffness} error={follow_sine(sim):.3f}")
    finally:
        host.call("sim_down")


if __name__ == "__main__":
    main()
