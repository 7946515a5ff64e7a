"""A stand-in for Isaac's Python, whose start takes as long as a test wants."""

import sys


class SlowIsaac:
    """A Python that waits until it is let through, and then runs the daemon on MuJoCo instead of Isaac."""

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
        """How many times it has been started."""
        return len(self._launches.read_text()) if self._launches.exists() else 0

    def let_through(self, commands=""):
        """Let the start continue, after running these shell commands."""
        partial = self._gate.with_suffix(".partial")
        partial.write_text(commands)
        partial.replace(self._gate)
