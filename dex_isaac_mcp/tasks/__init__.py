"""What runs inside a training job: the built-in tasks and trainer, and what is put around a stock script."""
