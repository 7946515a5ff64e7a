"""How lengths read in a message."""


def length_text(metres: float) -> str:
    """A length in the unit that suits it, as in "0.4 mm", "35 mm" and "0.252 m"."""
    return f"{round(metres * 1000, 2):.2g} mm" if abs(metres) < 0.0995 else f"{metres:.3g} m"
