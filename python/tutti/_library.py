"""Loads libtutti, and turns its result codes into exceptions."""

import ctypes
import enum
import functools
import os
import pathlib
from collections.abc import Callable
from typing import Any, Literal, cast

Function = Callable[..., None]


class Result(enum.IntEnum):
    """ncclResult_t, other than success."""

    GPU_RUNTIME_ERROR = 1
    SYSTEM_ERROR = 2
    INTERNAL_ERROR = 3
    INVALID_ARGUMENT = 4
    INVALID_USAGE = 5
    REMOTE_ERROR = 6
    IN_PROGRESS = 7
    TIMEOUT = 8


class Error(RuntimeError):
    """A failure that the library has reported, with the message of ncclGetLastError."""

    def __init__(self, message: str, result: Result) -> None:
        super().__init__(message, result)  # both, so that it can be pickled
        self.result = result

    def __str__(self) -> str:
        return str(self.args[0])


def library_path() -> pathlib.Path:
    """The file that TUTTI_LIBRARY names, or else the wheel's own library."""
    return pathlib.Path(os.environ.get("TUTTI_LIBRARY") or pathlib.Path(__file__).parent / "lib" / "libtutti.so.0")


@functools.cache
def library() -> ctypes.CDLL:
    """Its symbols stay out of the global scope, so an NCCL or RCCL in the same process is not affected."""
    try:
        loaded = ctypes.CDLL(os.path.abspath(library_path()), ctypes.RTLD_LOCAL)
    except OSError as error:
        raise OSError(f"cannot load Tutti's library, which pip installs or TUTTI_LIBRARY names: {error}") from None
    loaded.tuttiGetBackend.restype = loaded.ncclGetLastError.restype = ctypes.c_char_p
    return loaded


@functools.cache
def backend() -> Literal["amd", "nvidia", "host"]:
    """The back end that the library was built for."""
    return cast(Literal["amd", "nvidia", "host"], library().tuttiGetBackend().decode())


def check(result: int) -> None:
    """Raises the Error for an ncclResult_t that this thread has just been given, if it is a failure."""
    if result and result != Result.IN_PROGRESS:
        raise Error(library().ncclGetLastError(None).decode(errors="replace"), Result(result))


def declare(name: str, *parameters: Any) -> Function:
    """A C function with these ctypes parameters, whose ncclResult_t is checked. It is looked up at its first call."""
    function: Any = None

    def call(*arguments: Any) -> None:
        nonlocal function
        if function is None:
            function = ctypes.CFUNCTYPE(ctypes.c_int, *parameters)((name, library()))
        if result := function(*arguments):
            check(result)

    return call
