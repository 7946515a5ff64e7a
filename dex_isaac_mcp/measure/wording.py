"""Small pieces of English that the verdicts share."""

from collections.abc import Iterable

from dex_isaac_mcp.errors import join_names


def count_of(count: int, noun: str) -> str:
    """A count with its noun, as in "1 joint" and "2 joints"."""
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def sentence_listing(statement: str, names: Iterable[str], advice: str = "", most: int = 8) -> list[str]:
    """The text "STATEMENT: a, b. ADVICE" in a list, or an empty list if there are no names.

    Args:
        most: How many of the names to list.
    """
    unique = list(dict.fromkeys(names))
    if not unique:
        return []
    return [f"{statement}: {join_names(unique, most)}. {advice}".rstrip()]
