"""The files that users write, the robot JSON and the curriculum, and what a robot JSON means for a model's joints."""
