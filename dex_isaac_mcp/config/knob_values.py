"""The values that a knob, or a command of a training run, can take."""

Value = bool | float | tuple[float | None, ...]  # JSON has no infinity. In a change, a null keeps that entry.
Reading = Value | None
Argument = bool | float | str | tuple[float | str, ...]
