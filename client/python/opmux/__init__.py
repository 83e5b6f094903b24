"""Runs tensor ops in an opmux daemon.

mux = opmux.connect()
y = mux.run("add", x, 0.5)
"""

from opmux import aio, ops
from opmux._client import Client, Explanation, Prepared, connect
from opmux._core.tensors import Kept
from opmux._function import Function, function
from opmux._numpy.value import Value
from opmux._serve import serve
from opmux._stream import Stream
from opmux.errors import (
    Aborted,
    AlreadyExists,
    Cancelled,
    DeadlineExceeded,
    Error,
    FailedPrecondition,
    ForkError,
    Internal,
    InvalidArgument,
    NotFound,
    PermissionDenied,
    ResourceExhausted,
    TraceError,
    Unauthenticated,
    Unavailable,
    Unimplemented,
)

__version__ = "0.1.0"

__all__ = [
    "Aborted",
    "AlreadyExists",
    "Cancelled",
    "Client",
    "DeadlineExceeded",
    "Error",
    "Explanation",
    "FailedPrecondition",
    "ForkError",
    "Function",
    "Internal",
    "InvalidArgument",
    "Kept",
    "NotFound",
    "PermissionDenied",
    "Prepared",
    "ResourceExhausted",
    "Stream",
    "TraceError",
    "Unauthenticated",
    "Unavailable",
    "Unimplemented",
    "Value",
    "aio",
    "connect",
    "function",
    "ops",
    "serve",
]
