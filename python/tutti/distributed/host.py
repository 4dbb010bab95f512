"""Runs a process group's operations on CPU tensors. Asynchronous ones run on threads."""

import collections
import contextlib
import datetime
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tutti._arrays import Place
from tutti._library import Error, Result
from tutti.communicator import Communicator
from tutti.distributed.work import DONE, NO_TIMEOUT, Operation, Work, merged, timed_out

_CHECK_PERIOD = 0.1  # in seconds
_CLOSING_TIME = 2  # the seconds that a group's end gives to messages that the program has not waited for


class HostWork(Work):
    def __init__(self, operation: Operation, check: Callable[[], None] = lambda: None) -> None:
        """While a thread waits, it calls `check`, which raises if the operation can no longer complete."""
        super().__init__(operation.outputs)
        self._operation, self._check = operation, check
        self._error: BaseException | None = None
        self._done = threading.Event()
        self._completion = torch.futures.Future()

    def run(self, communicator: Communicator) -> None:
        self._operation.run(communicator, 0)

    def complete(self, error: BaseException | None) -> None:
        self._error = error
        self._done.set()
        self._completion.set_result(None)  # runs the program's callbacks

    def wait(self, timeout: datetime.timedelta = NO_TIMEOUT) -> bool:
        deadline = time.monotonic() + (timeout.total_seconds() if timeout > NO_TIMEOUT else float("inf"))
        while not self._done.wait(min(_CHECK_PERIOD, deadline - time.monotonic())):
            self._check()
            if time.monotonic() >= deadline:
                raise timed_out(self._operation.name, timeout)
        if self._error:
            raise self._error
        return True

    def is_completed(self) -> bool:
        return self._done.is_set()

    def exception(self) -> BaseException | None:
        return self._error

    def get_future(self) -> Any:
        # The callbacks of DDP's hooks make collectives. All ranks make those in one order only if the futures are
        # complete, so that the callbacks run on the thread of the backward pass.
        if torch._C._current_graph_task_id() != -1:
            self.wait()
            return super().get_future()
        # Unlike set_exception(), a callback that raises gives an error that PyTorch's C++ code sees too.
        return self._completion.then(lambda _: self.wait() and self._outputs)


class Message(HostWork):
    """A send or a receive on a communicator in which rank 0 sends to rank 1. Its tag goes first, to be checked."""

    def run(self, communicator: Communicator) -> None:
        peer, wanted = 1 - communicator.rank, self._operation.tag
        tag = torch.tensor([wanted], device="cpu")
        header = (communicator.calls.send if peer else communicator.calls.recv)(Place(None, 0), tag, peer)
        (call,) = self._operation.calls
        calls = header, call._replace(arguments=(*call.arguments[:-1], peer))
        self._operation._replace(calls=calls).run(communicator, 0)
        if tag.item() != wanted:
            text = f"a receive with tag {wanted} got a message with tag {tag.item()}: messages match in order"
            raise Error(text, Result.INVALID_USAGE)


class Works(Work):
    """Complete when all of its parts are."""

    def __init__(self, parts: Sequence[Work]) -> None:
        super().__init__([output for part in parts for output in part.result()])
        self._parts = parts

    def wait(self, timeout: datetime.timedelta = NO_TIMEOUT) -> bool:
        return all(part.wait(timeout) for part in self._parts)

    def is_completed(self) -> bool:
        return all(part.is_completed() for part in self._parts)

    def exception(self) -> BaseException | None:
        return next(filter(None, (part.exception() for part in self._parts)), None)

    def get_future(self) -> Any:
        parts = torch.futures.collect_all([part.get_future() for part in self._parts])
        return parts.then(lambda _: self.wait() and self._outputs)


class Queue:
    """The operations of one communicator, in order. Its thread is a daemon, so a failing program can exit."""

    def __init__(self, connect: Callable[[], Communicator]) -> None:
        """`connect` is called before the first operation."""
        self._connect = connect
        self._communicator: Communicator | None = None
        self._failure: Exception | None = None  # set once no operation can run any more
        self._pending: collections.deque[HostWork] = collections.deque()  # the first is running
        self._changed = threading.Condition()
        self._running = threading.Lock()
        self._thread: threading.Thread | None = None
        self._stopped = False

    def submit(self, work: HostWork) -> Work:
        with self._changed:
            self._pending.append(work)
            self._changed.notify_all()
            if self._thread is None:
                self._thread = threading.Thread(target=self._serve, name="tutti", daemon=True)
                self._thread.start()
        if threading.current_thread() is self._thread:  # a callback, which may go on to wait for this work
            self.drain()
        return work

    def run(self, operation: Operation) -> None:
        """Runs it on this thread, after those that are queued."""
        self.drain()
        with self._running:
            operation.run(self._connected(), 0)

    def drain(self, seconds: float | None = None) -> bool:
        """Whether all operations have run within that time."""
        if self._pending and threading.current_thread() is not self._thread:
            with self._changed:
                return self._changed.wait_for(lambda: not self._pending, seconds)
        while self._pending:
            self._run_first()
        return True

    def stop(self, end: Callable[[Communicator], None]) -> None:
        """Ends the communicator and the thread. Operations that are still queued fail."""
        with self._changed:
            self._failure, self._stopped = Error("the process group has ended", Result.INVALID_USAGE), True
            self._changed.notify_all()
        try:
            if self._communicator:
                end(self._communicator)
        finally:
            if self._thread and self._thread is not threading.current_thread():
                self._thread.join(1)  # it takes longer only while it waits for a peer to connect

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._pending or self._stopped)
            if not self._pending:
                return
            self._run_first()

    def _run_first(self) -> None:
        work, failure = self._pending[0], None
        try:
            with self._running:
                work.run(self._connected())
        except Exception as error:
            failure = error
        with self._changed:
            self._pending.popleft()
            self._changed.notify_all()
        work.complete(failure)

    def _connected(self) -> Communicator:
        if self._failure:
            raise self._failure
        try:
            self._communicator = self._communicator or self._connect()
        except Exception as error:
            self._failure = error
            raise
        return self._communicator


class HostRunner:
    """Messages have a queue and a communicator for each direction of each pair of ranks, made at the first use.

    So, as with Gloo, a send that waits for its receive holds up neither other messages nor collectives.
    """

    def __init__(self, communicator: Communicator, connect_pair: Callable[[int, int], Communicator]) -> None:
        self._communicator, self._connect_pair = communicator, connect_pair
        self._collectives = Queue(lambda: communicator)
        self._messages: dict[tuple[int, int], Queue] = {}

    def run(self, operation: Operation, asynchronous: bool) -> Work:
        if _between_ranks(operation):
            return self._run_message(operation)
        if asynchronous:
            return self._collectives.submit(HostWork(operation))
        self._collectives.run(operation)
        return DONE

    def run_barrier(self, operation: Operation, asynchronous: bool) -> Work:
        return self.run(operation, asynchronous)

    def run_batch(self, operations: Sequence[Operation]) -> Work:
        works = [self._run_message(operation) for operation in operations if _between_ranks(operation)]
        if others := [operation for operation in operations if not _between_ranks(operation)]:
            works.append(self.run(merged("coalesced", others), True))
        return Works(works)

    def drain(self) -> None:
        self._collectives.drain()

    def close(self) -> None:
        self._collectives.drain()
        deadline = time.monotonic() + _CLOSING_TIME
        for queue in self._messages.values():
            if not queue.drain(deadline - time.monotonic()):
                queue.stop(Communicator.abort)
        self._stop(Communicator.close)

    def abort(self) -> None:
        self._stop(Communicator.abort)

    def _run_message(self, operation: Operation) -> Work:
        source, target = operation.pair or (0, 0)
        if (source, target) not in self._messages:
            self._messages[source, target] = Queue(lambda: self._connect_pair(source, target))
        return self._messages[source, target].submit(Message(operation, self._communicator.check))

    def _stop(self, end: Callable[[Communicator], None]) -> None:
        with contextlib.ExitStack() as stack:  # which goes on after a failure
            for queue in (self._collectives, *self._messages.values()):
                stack.callback(queue.stop, end)
            end(self._communicator)


def _between_ranks(operation: Operation) -> bool:
    return operation.pair is not None and operation.pair[0] != operation.pair[1]
