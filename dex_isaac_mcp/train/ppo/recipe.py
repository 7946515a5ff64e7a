"""What a checkpoint says of its task."""

from dataclasses import dataclass, field

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Recipe:
    """What each checkpoint holds so that its task can be made again. The fields are stored keys.

    Attributes:
        overrides: Those of the launch, and then the live changes.
        robot: The text of the robot JSON.
        step: How many steps each env had taken.
        defaults: Overrides that come before all others. They restore the defaults of an earlier release.
        activation: That of its networks, which their weights do not show.
    """

    task: str
    overrides: list[str]
    robot: str | None
    step: int = 0
    defaults: list[str] = field(default_factory=list)
    activation: str = "tanh"
    version: int = FORMAT_VERSION
