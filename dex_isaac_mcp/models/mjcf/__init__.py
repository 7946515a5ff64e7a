"""MJCF into the neutral model. MuJoCo compiles it first, so includes, defaults and degrees mean what they do there."""
