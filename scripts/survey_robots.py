#!/usr/bin/env python3
"""Takes robots from robot_init through sim_up and a picture to sim_wave, and prints a table of how each fared.

Usage: survey_robots.py PICTURE_FOLDER [MODEL...]. With no model, every URDF of example-robot-data.
"""

import base64
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from dex_isaac_mcp.config.paths import data_models
from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.host import Host
from dex_isaac_mcp.settings import Settings


def survey(host: Host, model: Path, config: Path, picture: Path) -> list[str]:
    checked = host.call("robot_check", robot=model)
    written = host.call("robot_init", robot=model, path=config, overwrite=True)
    result = "ran"
    if "stand" in host.call("sim_reload", robot=config)["poses"]:
        result += (
            ", but falls" if any("did not stand" in warning for warning in written["warnings"]) else ", and stands"
        )
    host.call("sim_step", n=120)
    host.call("sim_frame_robot", width=320, height=240)
    picture.write_bytes(base64.b64decode(host.call("sim_capture", width=320, height=240)["png_base64"]))
    host.call("sim_wave")
    codes = dict.fromkeys(each["code"] for each in checked["findings"] if each["severity"] != "info")
    return [str(checked["movable_joints"]), f"{checked['total_mass_kg']:.4g}", result, ", ".join(codes)]


def main() -> None:
    pictures, *given = map(Path, sys.argv[1:])
    pictures.mkdir(parents=True, exist_ok=True)
    print("| Robot | Joints | kg | Result | Warnings and errors of `robot_check` |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        host = Host(replace(Settings.from_env(), socket=Path(folder, "simd.sock"), renderer="raster"))
        try:
            for name, model in ({path.stem: path for path in given} or data_models()).items():
                try:
                    row = survey(host, model, Path(folder, "robot.json"), pictures / f"{name}.png")
                except WorkbenchError as error:
                    row = ["", "", "**failed**", error.message.replace(str(model), model.name)]
                print("| " + " | ".join([name, *row]) + " |", flush=True)
        finally:
            host.call("sim_down")


if __name__ == "__main__":
    main()
