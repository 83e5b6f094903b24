"""An exception for each status that the daemon gives, and two of the client's own."""


class Error(Exception):
    """The base of all of opmux's exceptions."""


class Cancelled(Error):
    """The call was cancelled."""


class InvalidArgument(Error, ValueError):
    """A bad shape, dtype, attribute or value."""


class DeadlineExceeded(Error, TimeoutError):
    """The timeout passed."""


class NotFound(Error, LookupError):
    """There is no such op or version."""


class AlreadyExists(Error):
    """The daemon has another definition under that name and version."""


class PermissionDenied(Error):
    """Clients cannot change that op."""


class ResourceExhausted(Error):
    """The call can never fit the daemon's limits."""


class FailedPrecondition(Error):
    """The device is absent or has failed, or the daemon does not have the shared memory."""


class Aborted(Error):
    """An earlier call of the stream failed."""


class Unimplemented(Error, NotImplementedError):
    """There is no kernel for that dtype on that device."""


class Internal(Error):
    """A kernel or a driver failed."""


class Unavailable(Error, ConnectionError):
    """The daemon cannot be reached, is full or is stopping."""

    nothing_ran = False
    """True if the call is known to have had no effect, so that it is safe to make again."""


class Unauthenticated(Error):
    """The token is missing or wrong."""


class TraceError(Error, TypeError):
    """A function did something that cannot be traced."""


class ForkError(Error, RuntimeError):
    """The client must use gRPC, and this process was forked from one that had started that."""


_BY_CODE: dict[int, type[Error]] = {
    1: Cancelled,
    3: InvalidArgument,
    4: DeadlineExceeded,
    5: NotFound,
    6: AlreadyExists,
    7: PermissionDenied,
    8: ResourceExhausted,
    9: FailedPrecondition,
    10: Aborted,
    12: Unimplemented,
    14: Unavailable,
    16: Unauthenticated,
}


def from_status(code: int, message: str, nothing_ran: bool = False) -> Error:
    """The exception for a gRPC status code."""
    error = _BY_CODE.get(code, Internal)(message)
    if isinstance(error, Unavailable):
        error.nothing_ran = nothing_ran
    return error
