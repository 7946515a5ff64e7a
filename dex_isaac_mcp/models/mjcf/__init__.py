"""Reads MJCF into the neutral model.

MuJoCo compiles the file first, so includes, defaults and degrees mean exactly what they mean in MuJoCo.
"""
