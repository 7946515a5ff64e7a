"""Training runs as the host sees them: their folders, their commands, their state and their metrics."""
