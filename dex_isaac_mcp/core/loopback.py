"""Tells a request of this machine's user from one that a web page makes through their browser.

Any page can reach loopback: by its address, which shows in `Origin`, or under a name of the page's own that resolves
there, which shows in `Host`.
"""

import ipaddress
from collections.abc import Sequence
from functools import lru_cache
from urllib.parse import urlsplit


def is_loopback(host: str) -> bool:
    """Whether a host name or an address means this machine."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@lru_cache(maxsize=16)
def names_loopback(host_header: str) -> bool:
    """Whether a `Host` header names this machine. Any port will do, because a forwarded one may differ from ours."""
    try:
        return is_loopback(urlsplit(f"//{host_header}").hostname or "")
    except ValueError:
        return False


def is_same_origin(origin_header: str, host_header: str) -> bool:
    """Whether the page that makes a request came from the host and port that the request goes to."""
    return origin_header.lower() in (f"{scheme}://{host_header.lower()}" for scheme in ("http", "https"))


def is_from_own_page(hosts: Sequence[str], origins: Sequence[str]) -> bool:
    """Judge a request by all its `Host` and `Origin` headers. A program that sends no `Origin` is let in."""
    return len(hosts) == 1 and names_loopback(hosts[0]) and all(is_same_origin(origin, hosts[0]) for origin in origins)
