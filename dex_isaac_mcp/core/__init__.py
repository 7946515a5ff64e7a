"""What every layer uses. It needs only the standard library."""
