"""The types of value that a knob of a training run, or an argument of one of its commands, can take."""

# JSON has no infinity, so a tuple holds None for it. In a change, None keeps that entry as it is.
Value = bool | float | tuple[float | None, ...]
Reading = Value | None
Argument = bool | float | str | tuple[float | str, ...]
