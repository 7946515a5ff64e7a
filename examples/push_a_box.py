"""Swing the example arm into a box on a table, film it, and print how far the box went."""

import math

from dex_isaac_mcp.host import Host


def box_position(host: Host) -> list[float]:
    return next(each["pos"] for each in host.call("sim_list_objects")["objects"] if each["name"] == "box")


def main() -> None:
    host = Host()
    host.call("sim_reload", robot="arm")  # Starts the simulator, or replaces the robot of the one that is up.
    try:
        host.call("sim_set_pose", name="ready")
        host.call("sim_set_targets", positions={"yaw": -0.8})  # Out of the way, before the table appears.
        host.call("sim_step", n=120)
        host.call("sim_spawn_object", name="table", size=[0.4, 0.7, 0.2], pos=[0.35, 0.1, 0.1], static=True)
        host.call(
            "sim_spawn_object", name="box", size=[0.12] * 3, pos=[0.3, 0, 0.26], friction=0.2, color=[0.2, 0.6, 0.3]
        )
        before = box_position(host)

        host.call("sim_record_start", every=4, width=400, height=300)
        host.call("sim_set_params", velocity={"yaw": 0.8})  # A speed limit, in rad/s, makes it a push and not a blow.
        host.call("sim_set_targets", positions={"yaw": 0.3})
        host.call("sim_step", n=240)
        film = host.call("sim_record_stop", name="push")

        print(f"moved={math.dist(before, box_position(host)):.3f} m")
        print(f"film={film['path']}")
    finally:
        host.call("sim_down")


if __name__ == "__main__":
    main()
