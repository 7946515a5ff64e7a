"""Jobs as detached containers of a compose service.

`compose ps`, `logs` and `stop` ignore containers from `compose run`, so they are found by label with plain
`docker`. `--rm` would lose what a container says before the supervisor starts, so one that has ended is read, and
then removed, by whoever next asks after it.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from dex_isaac_mcp.errors import DockerError
from dex_isaac_mcp.runners import supervisor
from dex_isaac_mcp.runners.base import Job, Tick, job_id, outermost, read_record, wait_until, write_record
from dex_isaac_mcp.runners.docker import (
    QUERY_SECONDS,
    compose_command,
    compose_env,
    docker,
    docker_to_log,
    has_image,
    image_of,
    make_mounted_folders,
)
from dex_isaac_mcp.settings import Settings

LABEL = "dex-isaac-mcp.job"

_CONTAINER = "container"  # A file in the job's folder, there for as long as a container may exist.
_BUILD_SECONDS = 3 * 3600
_CREATE_SECONDS = 300
_SECONDS_TO_END = 10


def is_mounted(path: Path, folder: Path, settings: Settings) -> bool:
    """Whether the job in `folder` sees this file, and sees it change."""
    return any(
        parent == settings.home or str(parent) in read_record(folder).get("reads", ()) for parent in path.parents
    )


class ComposeRunner:
    """Runs each job in a new container of one compose service, and builds its image first if that is missing."""

    name = "compose"

    def __init__(self, settings: Settings, service: str) -> None:
        self._settings = settings
        self._service = service

    def start(self, job: Job, tick: Tick) -> None:
        settings = self._settings
        folder = job.folder
        compose = compose_command(settings, job.gpu, job.display)
        env = compose_env(settings)
        is_built = has_image(image_of(settings, self._service))
        self._free_name(folder)
        make_mounted_folders(settings)
        writes = outermost(job.writes, [settings.home])
        reads = outermost(job.reads, [settings.home, *writes])
        write_record(job, self.name, service=self._service, reads=list(map(str, reads)))
        log = folder / supervisor.LOG
        name = self.handle(folder)
        build = [*compose, "build", self._service]
        if not (is_built or docker_to_log(build, env, log, _BUILD_SECONDS, tick, "building the image")):
            return
        volumes = [_volume(path, read_only=path in reads) for path in (*writes, *reads)]
        (folder / "compose.json").write_text(json.dumps({"services": {self._service: {"volumes": volumes}}}))
        run = [*compose, "-f", str(folder / "compose.json"), "run", "--detach", "--no-deps", "-T", "--name", name]
        run += ["--label", f"{LABEL}={job_id(folder)}", self._service, supervisor.__file__, str(folder)]
        (folder / _CONTAINER).write_text(name)
        # It is not cancelled midway, which could leave a container that appears after the clean-up.
        compose_log = folder / "compose.log"
        compose_log.write_bytes(b"")
        if not docker_to_log(run, env, compose_log, _CREATE_SECONDS, lambda _: None, "creating the container"):
            with log.open("ab") as output:
                output.write(compose_log.read_bytes())

    def is_running(self, folder: Path) -> bool:
        if not (folder / _CONTAINER).exists():
            return False
        try:
            found = docker(
                "ps", "--all", "--filter", f"label={LABEL}={job_id(folder)}", "--format", "{{.ID}} {{.State}}"
            )
        except DockerError as error:
            if (folder / supervisor.EXIT).exists():
                return False
            error.hint += f" If you know that its container is gone, delete {folder / _CONTAINER}."
            raise
        states = dict(line.split() for line in found.splitlines())
        if any(state in ("running", "paused", "restarting") for state in states.values()):
            return True
        for container in states:
            with suppress(DockerError):  # Another process may be doing the same.
                self._collect(container, folder)
                docker("rm", "--force", container)
        if not states or not docker("ps", "--all", "--quiet", "--filter", f"label={LABEL}={job_id(folder)}"):
            (folder / _CONTAINER).unlink(missing_ok=True)
        return False

    def queued_for(self, folder: Path) -> None:
        return None

    def handle(self, folder: Path) -> str:
        return f"dex-isaac-{self._service}-{job_id(folder)}"

    def stop(self, folder: Path, grace: float) -> None:
        if self.is_running(folder):
            docker("stop", "-t", str(round(grace)), (folder / _CONTAINER).read_text(), seconds=grace + QUERY_SECONDS)
            self.is_running(folder)

    def _free_name(self, folder: Path) -> None:
        """Remove an ended container that holds the name. A daemon whose folder was deleted leaves one, or soon will."""
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if docker("ps", "--all", "--quiet", "--filter", f"label={LABEL}={job_id(folder)}"):
            (folder / _CONTAINER).write_text(self.handle(folder))
            wait_until(lambda: not self.is_running(folder), _SECONDS_TO_END, every=0.25)

    def _collect(self, container: str, folder: Path) -> None:
        """Where the supervisor could not write the end of the job, Docker's account of it stands in."""
        if (folder / supervisor.EXIT).exists():
            return
        state = json.loads(docker("inspect", "--format", "{{json .State}}", container))
        output = docker("logs", "--tail", "200", container).rstrip()
        cause = ""
        if state["OOMKilled"]:
            cause = ", out of memory"
        elif state["ExitCode"] == 137:
            cause = ", killed"
        with (folder / supervisor.LOG).open("a") as log:
            print(f"{output}\n[the container exited with status {state['ExitCode']}{cause}]".lstrip("\n"), file=log)
        supervisor.write_exit(folder, state["ExitCode"], out_of_memory=state["OOMKilled"])


def _volume(path: Path, read_only: bool) -> dict[str, Any]:
    text = str(path).replace("$", "$$")  # Compose would take it for a variable.
    return {"type": "bind", "source": text, "target": text, "read_only": read_only, "bind": {"create_host_path": False}}
