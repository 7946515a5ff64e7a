"""A small checkout with the layout of Isaac Lab 2.3.2, which itself needs Kit.

The names, the entry points and the flags are those of its source at the tag v2.3.2.
"""

import json
import shutil
import sys

from support import DATA

TASK, CAMERA, AMP = "Isaac-Cartpole-v0", "Isaac-Cartpole-RGB-Camera-Direct-v0", "Isaac-Humanoid-AMP-Walk-Direct-v0"
BOTH = ("skrl_cfg_entry_point", "rsl_rl_cfg_entry_point")


def write_task(folder, task, keys=BOTH, config=""):
    """A package that registers one task, as Isaac Lab's own and those made from its template do."""
    folder.mkdir(parents=True)
    (folder / "env_cfg.py").write_text(config)
    kwargs = "".join(f'        "{key}": "agent.yaml",\n' for key in keys)
    (folder / "__init__.py").write_text(
        f'import gymnasium as gym\n\ngym.register(\n    id="{task}",\n    entry_point="isaaclab:Env",\n'
        f'    disable_env_checker=True,\n    kwargs={{\n        "env_cfg_entry_point": f"{{__name__}}.env_cfg:Cfg",\n'
        f'{kwargs}        "needs_cameras": {"TiledCamera" in config},\n    }},\n)\n'
    )


def new_lab(new_trainer, tmp_path, monkeypatch, **settings):
    """A trainer whose Python has that checkout."""
    source = tmp_path / "IsaacLab" / "source"
    (core := source / "isaaclab" / "isaaclab").mkdir(parents=True)
    shutil.copy(DATA / "isaac" / "lab_2_env.py", core / "__init__.py")
    tasks = source / "isaaclab_tasks" / "isaaclab_tasks"
    write_task(tasks / "cartpole", TASK, config="# It has a RayCasterCameraCfg, which needs no renderer.")
    write_task(tasks / "camera", CAMERA, BOTH[:1], "from isaaclab.sensors import TiledCameraCfg")
    write_task(tasks / "amp", AMP, ["skrl_amp_cfg_entry_point"])
    (tasks / "__init__.py").write_text("from . import amp, camera, cartpole")
    for library in ("skrl", "rsl_rl"):
        (folder := source.with_name("scripts") / "reinforcement_learning" / library).mkdir(parents=True)
        for script in ("train.py", "play.py"):
            shutil.copy(DATA / "isaac" / "lab_2_script.py", folder / script)
    monkeypatch.setenv("PYTHONPATH", f"{core.parent}:{tasks.parent}")
    return new_trainer(**{"ACCEPT_EULA": "yes", "PYTHON": sys.executable, **settings})


def given_to_script(lab, *task, **args):
    """The arguments that the script of a new run got. The run must succeed."""
    name = lab.start(*task, **args)["run_name"]
    assert lab.wait(name)["state"] == "succeeded", lab.text(name)
    return json.loads(next(line for line in lab.text(name).splitlines() if line[:5] == "argv ")[5:])
