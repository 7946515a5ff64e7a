"""Training runs as their folders record them: state, output, checkpoints and live sessions."""
