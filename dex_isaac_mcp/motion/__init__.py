"""Reaching a pose, avoiding the scene, and picking and placing props."""
