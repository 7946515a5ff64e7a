"""USD into the neutral model, through usd-core."""
