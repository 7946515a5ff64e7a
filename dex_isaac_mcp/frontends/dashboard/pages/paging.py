"""How many rows of a long list a page shows."""

from starlette.datastructures import QueryParams

_FIRST_ROWS = 50


def row_limit(query: QueryParams) -> int:
    """The query's `limit`, which the link "Show more" raises."""
    text = query.get("limit", "")
    return max(1, int(text)) if text.isdecimal() and len(text) < 9 else _FIRST_ROWS
