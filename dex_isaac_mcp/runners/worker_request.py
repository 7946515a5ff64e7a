"""What the host asks of a worker: a short-lived process for work that needs numpy, USD or another heavy library."""

from typing import ClassVar, Generic, TypeVar

Result = TypeVar("Result", covariant=True)


class WorkerRequest(Generic[Result]):
    """The base of a request to a worker, which answers with a `Result`.

    A request and its result are frozen dataclasses, declared in a light module. They hold only values of the standard
    library, because the host imports nothing else.

    Attributes:
        handler: The function that takes the request in the worker, as `MODULE:NAME` below this package.
        activity: What the caller is told that the worker is doing, such as "checking the robot".
    """

    handler: ClassVar[str]
    activity: ClassVar[str]
