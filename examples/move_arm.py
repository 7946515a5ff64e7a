"""Move the example arm to a named pose, then to joint angles, and print where it ends up.

`Host.call` runs any tool by its name, and returns the result as a dict.
"""

from dex_isaac_mcp.host import Host

STEPS_PER_SECOND = 120


def print_joints(host: Host, label: str) -> None:
    state = host.call("sim_get_joint_state")
    angles = [f"{name}={angle:.2f}" for name, angle in zip(state["names"], state["pos"], strict=True)]
    print(f"{label}:", *angles)


def main() -> None:
    host = Host()
    host.call("sim_reload", robot="arm")  # Starts the simulator, or replaces the robot of the one that is up.
    try:
        print_joints(host, "start")

        host.call("sim_set_pose", name="ready")  # Sets the targets. Nothing moves until the steps.
        host.call("sim_step", n=2 * STEPS_PER_SECOND)
        print_joints(host, "ready")

        host.call("sim_set_targets", positions={"yaw": 1.0, "elbow": 0.5})  # In rad. The other joints keep theirs.
        host.call("sim_step", n=2 * STEPS_PER_SECOND)
        print_joints(host, "turned")
    finally:
        host.call("sim_down")


if __name__ == "__main__":
    main()
