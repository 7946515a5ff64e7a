"""A start that takes as long as a test wants."""

import sys


class SlowIsaac:
    """Kit may not be run here. This Python waits until it is let through, and then runs the daemon on MuJoCo."""

    def __init__(self, folder):
        self._gate, self._launches, script = folder / "gate", folder / "launches", folder / "python"
        script.write_text(
            f"#!/bin/sh\necho >> '{self._launches}'\necho compiling shaders\n"
            f"until [ -e '{self._gate}' ]; do sleep 0.05; done\n. '{self._gate}'\n"
            f"exec '{sys.executable}' \"$@\" --engine=mujoco\n"
        )
        script.chmod(0o755)
        self.python = str(script)

    @property
    def launches(self):
        return len(self._launches.read_text()) if self._launches.exists() else 0

    def let_through(self, commands=""):
        """It runs these shell commands first."""
        partial = self._gate.with_suffix(".partial")
        partial.write_text(commands)
        partial.replace(self._gate)
