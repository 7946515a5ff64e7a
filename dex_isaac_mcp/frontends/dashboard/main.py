"""The program behind `dex-isaac ui`. Its one argument is JSON with `port` and `as_json`."""

import json
import os
import secrets
import signal
import socket
import sys
from contextlib import suppress

import uvicorn

from dex_isaac_mcp.core.files import atomic_write, file_lock, take_lock
from dex_isaac_mcp.errors import BadFileError, StartError, WorkbenchError, to_workbench_error
from dex_isaac_mcp.frontends.dashboard.app import build_app
from dex_isaac_mcp.host.dashboard_links import address_file, lock_file
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.settings import Settings

_USUAL_PORT = 8642


def main(port: int | None, as_json: bool) -> None:
    """Serve until a signal comes. If this home's dashboard is up already, only say where it is."""
    settings = Settings.from_env()
    path = address_file(settings)
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    lock = lock_file(settings).open("ab")
    with file_lock(path.with_name("starting.lock")):
        address = mailbox.read(path)
        mailbox.require_known(address, path)
        if address and not (address.get("port") in range(1, 2**16) and isinstance(address.get("token"), str)):
            raise BadFileError(f"{path} has no valid port and token", "Delete it, and a new address will be made.")
        if not take_lock(lock.fileno()):
            if port not in (None, address.get("port")):
                message = f"this home's dashboard is already up, on port {address.get('port')}"
                raise StartError(message, "Leave out --port to use it, or stop it first.")
            _announce(address, settings, as_json, was_up=True)
            return
        listener = _listen(port or address.get("port"))
        address = {"port": listener.getsockname()[1], "token": address.get("token") or secrets.token_urlsafe(24)}
        with atomic_write(path) as partial:
            partial.touch(0o600)
            partial.write_text(json.dumps({"version": 1, **address}))
    app = build_app(settings, address["token"])
    config = uvicorn.Config(
        app, lifespan="off", proxy_headers=False, log_level="error", access_log=False, timeout_graceful_shutdown=1
    )
    for number in (signal.SIGINT, signal.SIGTERM):  # Uvicorn raises the signal again once it has shut down.
        signal.signal(number, lambda *_: os._exit(0))  # A call or a view that is still waiting must not hold it up.
    _announce(address, settings, as_json, was_up=False)
    sys.stdout = open(os.devnull, "w")  # noqa: PTH123, SIM115 (viser prints a line whenever a view opens or closes)
    uvicorn.Server(config).run([listener])


def _listen(port: int | None) -> socket.socket:
    """A home's first dashboard takes any port if the usual one is busy. Later ones keep to the port that it got."""
    if port is None:
        with suppress(OSError):
            return socket.create_server(("127.0.0.1", _USUAL_PORT))
    try:
        return socket.create_server(("127.0.0.1", port or 0))
    except OSError as error:
        message = f"the dashboard cannot listen on port {port}: {os.strerror(error.errno or 0)}"
        raise StartError(message, "Stop the program that uses it, or choose another with --port.") from None


def _announce(address: mailbox.Record, settings: Settings, as_json: bool, was_up: bool) -> None:
    """The token is in the fragment, which a browser sends to no server."""
    port = address["port"]
    url = f"http://127.0.0.1:{port}/#token={address['token']}"
    if as_json:
        print(json.dumps({"url": url, "already_up": was_up}), flush=True)
        return
    lines = [
        f"The dashboard of {settings.home} is {'already up ' if was_up else ''}at:\n\n    {url}\n",
        "Whoever has that address can steer your robots and runs.",
        f"From another machine, first run: ssh -L {port}:127.0.0.1:{port} {socket.gethostname()}",
        *([] if was_up else ["Ctrl-C stops the dashboard, and nothing else."]),
    ]
    print(*lines, sep="\n", flush=True)


if __name__ == "__main__":
    request = json.loads(sys.argv[1])
    try:
        main(request["port"], request["as_json"])
    except (WorkbenchError, OSError) as error:
        failure = to_workbench_error(error)
        if request["as_json"]:
            print(json.dumps(failure.to_json()))
        raise SystemExit(f"dex-isaac: {failure}" if sys.stderr.isatty() or not request["as_json"] else 1) from None
