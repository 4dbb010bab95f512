"""Communicators and groups."""

import contextlib
import ctypes
import datetime
import itertools
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from tutti import _api
from tutti._arrays import Place, current_stream, stream_handle
from tutti._calls import Call, Calls
from tutti._dtypes import Op
from tutti._library import Error, Function, Result, backend, check

_Self = TypeVar("_Self", bound="Communicator")


class _OpenGroup(threading.local):
    calls: list[Call] | None = None  # keeps their arrays alive


_open_group = _OpenGroup()
_serials = itertools.count()
by_key: "weakref.WeakValueDictionary[str, Communicator]" = weakref.WeakValueDictionary()


def unique_id() -> bytes:
    """One rank makes the id, and sends it to the others. Its process must live until all have joined."""
    made = _api.UniqueId()
    _api.get_unique_id(made)
    return bytes(made)


@contextlib.contextmanager
def group() -> Iterator[None]:
    """Starts this thread's calls together, at the end of the block. If the block raises, none of them starts."""
    outer = _open_group.calls
    _open_group.calls = [] if outer is None else outer
    _api.group_start()
    try:
        yield
    except BaseException:
        with contextlib.suppress(Error):
            _api.group_simulate_end(_api.SimInfo())
        raise
    else:
        _api.group_end()
    finally:
        _open_group.calls = outer


def exiting_on_error() -> bool:
    """Whether an uncaught exception is ending the program."""
    return hasattr(sys, "last_value") and not hasattr(sys, "ps1")


def _query(function: Function, handle: ctypes.c_void_p | int) -> int:
    answer = ctypes.c_int()
    function(handle, answer)
    return answer.value


def _release(handle: int) -> None:
    """For a communicator that the program has not closed. Its peers need not wait for a rank that has failed."""
    (_api.abort if exiting_on_error() else _api.destroy)(handle)


class Communicator:
    """One rank's end of a communicator. One thread at a time may use it, but any may call check() and abort().

    On a GPU a call is queued on `stream`, by default the current one of the array's library, and its arrays must stay
    allocated until it has run. On the host back end it returns when its work is done.
    """

    rank: int
    size: int
    device: int | None  # the GPU's ordinal, or None on the host back end
    handle: int  # the ncclComm_t
    key: str  # names it in this process, where only a string can be passed

    def __init__(
        self,
        unique_id: bytes,
        rank: int,
        size: int,
        *,
        device: int | None = None,
        timeout: float | datetime.timedelta | None = None,
        name: str | None = None,
        max_blocks: int | None = None,
    ) -> None:
        """Returns once all ranks have joined. `device` is the current one by default, and `timeout` is in seconds."""
        if not isinstance(unique_id, bytes | bytearray) or len(unique_id) != ctypes.sizeof(_api.UniqueId):
            raise TypeError("unique_id must be the bytes that tutti.unique_id() has returned")
        if not 0 <= rank < size < 2**31:
            raise ValueError(f"rank is {rank} and size is {size}, but the ranks are 0 to size - 1")
        if device is not None and not (isinstance(device, int) and 0 <= device < 2**31):
            raise ValueError(f"device is {device!r}, not the ordinal of a GPU")
        seconds = timeout.total_seconds() if isinstance(timeout, datetime.timedelta) else timeout or 0
        joined, ordinal = _api.UniqueId.from_buffer_copy(unique_id), -1 if device is None else device
        config = _api.Config(name, max_blocks)
        self._open(lambda handle: _api.init_rank(handle, size, joined, rank, ordinal, seconds, config))

    @classmethod
    def from_mpi(cls: type[_Self], comm: Any, **options: Any) -> _Self:
        """Collective over `comm`, a communicator of mpi4py's. The options are the constructor's."""
        made: bytes | Exception | None = None
        if comm.Get_rank() == 0:
            try:
                made = unique_id()
            except (Error, OSError) as error:  # the others must not wait for an id
                made = error
        shared = comm.bcast(made)
        if isinstance(shared, Exception):
            raise shared
        return cls(shared, comm.Get_rank(), comm.Get_size(), **options)

    def all_reduce(self, array: Any, out: Any = None, *, op: Op = "sum", stream: Any = None) -> None:
        """Without `out`, in place."""
        place = self._place(array, stream)
        self.launch(self.calls.all_reduce(place, array, out, op), place.stream)

    def reduce(self, array: Any, out: Any = None, *, op: Op = "sum", root: int = 0, stream: Any = None) -> None:
        """Without `out`, in place. Only the root gets the result."""
        place = self._place(array, stream)
        self.launch(self.calls.reduce(place, array, out, op, root), place.stream)

    def reduce_scatter(self, array: Any, out: Any, *, op: Op = "sum", stream: Any = None) -> None:
        """Rank r gets part r of the result."""
        place = self._place(array, stream)
        self.launch(self.calls.reduce_scatter(place, array, out, op), place.stream)

    def broadcast(self, array: Any, *, root: int = 0, stream: Any = None) -> None:
        """In place."""
        place = self._place(array, stream)
        self.launch(self.calls.broadcast(place, array, root), place.stream)

    def all_gather(self, array: Any, out: Any, *, stream: Any = None) -> None:
        """Part r of `out` comes from rank r."""
        place = self._place(array, stream)
        self.launch(self.calls.all_gather(place, array, out), place.stream)

    def gather(self, array: Any, out: Any = None, *, root: int = 0, stream: Any = None) -> None:
        """As all_gather(), but only the root needs `out`."""
        place = self._place(array, stream)
        self.launch(self.calls.gather(place, array, out, root), place.stream)

    def scatter(self, array: Any, out: Any, *, root: int = 0, stream: Any = None) -> None:
        """Rank r gets part r of the root's `array`. The other ranks may pass None for it."""
        place = self._place(out, stream)
        self.launch(self.calls.scatter(place, array, out, root), place.stream)

    def all_to_all(
        self,
        array: Any,
        out: Any,
        *,
        rows: Sequence[int] | None = None,
        out_rows: Sequence[int] | None = None,
        stream: Any = None,
    ) -> None:
        """Splits the first dimension among the ranks: evenly, or with rows[r] to rank r and out_rows[r] from it."""
        place = self._place(array, stream)
        self.launch(self.calls.all_to_all(place, array, out, rows, out_rows), place.stream)

    def send(self, array: Any, peer: int, *, stream: Any = None) -> None:
        """It may wait for its receive, so put calls that depend on each other in one group()."""
        place = self._place(array, stream)
        self.launch(self.calls.send(place, array, peer), place.stream)

    def recv(self, array: Any, peer: int, *, stream: Any = None) -> None:
        place = self._place(array, stream)
        self.launch(self.calls.recv(place, array, peer), place.stream)

    def launch(self, call: Call, stream: int) -> None:
        """Makes a call that `self.calls` has checked."""
        call.function(*call.arguments, self.handle, stream)
        if _open_group.calls is not None:
            _open_group.calls.append(call)

    def split(self, color: int | None, key: int = 0) -> "Communicator | None":
        """Collective. Ranks of one color form a communicator, in the order of `key`. None gets None."""
        if not (color is None or 0 <= color < 2**31) or not -(2**31) <= key < 2**31:
            raise ValueError(f"color is {color} and key is {key}, but both must fit an int and color not be negative")
        if color is None:
            _api.split(self.handle, _api.NO_COLOR, key, ctypes.c_void_p(), None)
            self._await(self.handle)
            return None
        return self._child(lambda handle: _api.split(self.handle, color, key, handle, None))

    def shrink(self, excluded: Iterable[int]) -> "Communicator":
        """Stops this communicator, and makes one of the ranks that are not excluded. Only those call this."""
        ranks = [self.calls.checked_rank(rank, "an excluded rank") for rank in excluded]
        array = (ctypes.c_int * len(ranks))(*ranks)
        return self._child(lambda handle: _api.shrink(self.handle, array, len(ranks), handle, None, _api.SHRINK_ABORT))

    def check(self) -> None:
        """Raises the Error that has stopped the communicator, if any. It does not wait for queued calls."""
        check(_query(_api.get_async_error, self.handle))

    def close(self) -> None:
        """Waits for this rank's queued calls, frees the communicator, and raises a failure that is still unreported."""
        if self._finalizer.detach():
            _api.destroy(self.handle)

    def abort(self) -> None:
        """Stops this rank's queued calls, and frees the communicator. The other ranks get an error."""
        if self._finalizer.detach():
            _api.abort(self.handle)

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        (self.close if kind is None else self.abort)()

    def __reduce__(self) -> str:
        raise TypeError("a Communicator cannot be copied or pickled")

    def __repr__(self) -> str:
        return f"<tutti.Communicator: rank {self.rank} of {self.size}, {backend()} back end>"

    def _place(self, array: object, stream: object) -> Place:
        device = self.device
        return Place(device, current_stream(array, device) if stream is None else stream_handle(stream, device))

    @staticmethod
    def _child(create: Callable[[ctypes.c_void_p], None]) -> "Communicator":
        child = object.__new__(Communicator)
        child._open(create)
        return child

    def _open(self, create: Callable[[ctypes.c_void_p], None]) -> None:
        if _open_group.calls is not None:
            raise RuntimeError("a Communicator cannot be made inside a group")
        handle = ctypes.c_void_p()
        create(handle)
        self.handle = handle.value or 0
        self._finalizer = weakref.finalize(self, _release, self.handle)
        self.key = f"communicator-{next(_serials)}"
        by_key[self.key] = self
        self._await(self.handle)
        self.rank, self.size = _query(_api.get_rank, handle), _query(_api.get_size, handle)
        self.device = None if backend() == "host" else _query(_api.get_device, handle)
        self.calls = Calls(self.rank, self.size, bool(_query(_api.uses_fnuz, handle)))

    @staticmethod
    def _await(handle: int) -> None:
        """With NCCL_COMM_BLOCKING=0, a call that waits for other ranks goes on in the background."""
        while (result := _query(_api.get_async_error, handle)) == Result.IN_PROGRESS:
            time.sleep(0.001)
        check(result)
