"""What an asynchronous call of a process group returns."""

import datetime
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from tutti._calls import Call
from tutti._library import Error, Result
from tutti.communicator import Communicator, group

NO_TIMEOUT = datetime.timedelta(0)


class Operation(NamedTuple):
    """One call of a process group, checked and ready to run."""

    name: str
    calls: Sequence[Call]
    outputs: Sequence[torch.Tensor]
    copies: Sequence[tuple[torch.Tensor, torch.Tensor]] = ()  # (to, from), made after the calls
    pair: tuple[int, int] | None = None  # of a message: its sender and its receiver
    tag: int = 0

    def run(self, communicator: Communicator, stream: int) -> None:
        """`stream` must be the current one."""
        if torch.autograd._profiler_enabled():
            with torch.profiler.record_function(f"tutti:{self.name}"):
                self._run(communicator, stream)
        else:
            self._run(communicator, stream)

    def tensors(self) -> list[Any]:
        """All that the operation reads or writes."""
        return [*self.outputs, *(buffer.owner for call in self.calls for buffer in call.buffers)]

    def _run(self, communicator: Communicator, stream: int) -> None:
        if len(self.calls) == 1:
            communicator.launch(self.calls[0], stream)
        else:
            with group():
                for call in self.calls:
                    communicator.launch(call, stream)
        if self.copies:
            with torch.inference_mode():
                torch._foreach_copy_(*map(list, zip(*self.copies, strict=True)))


def merged(name: str, operations: Sequence[Operation]) -> Operation:
    return Operation(
        name,
        [call for operation in operations for call in operation.calls],
        [output for operation in operations for output in operation.outputs],
        [copy for operation in operations for copy in operation.copies],
    )


def timed_out(name: str, timeout: datetime.timedelta) -> Error:
    return Error(f"{name} has not completed within {timeout.total_seconds():g} s", Result.TIMEOUT)


def poll(condition: Callable[[], bool], name: str, timeout: datetime.timedelta) -> None:
    """Waits until `condition()` holds."""
    start = time.monotonic()
    while not condition():
        waited = time.monotonic() - start
        if timeout > NO_TIMEOUT and waited > timeout.total_seconds():
            raise timed_out(name, timeout)
        time.sleep(min(waited / 8, 0.05))


class Work(dist.Work):  # type: ignore[misc]
    """An operation that needs no waiting for, and the base of the others."""

    def __init__(self, outputs: Sequence[torch.Tensor] = ()) -> None:
        super().__init__()
        self._outputs = list(outputs)

    def wait(self, timeout: datetime.timedelta = NO_TIMEOUT) -> bool:
        return True

    def is_completed(self) -> bool:
        return True

    def exception(self) -> BaseException | None:
        return None

    def is_success(self) -> bool:
        return self.exception() is None

    def synchronize(self) -> None:
        self.wait()

    def block_current_stream(self) -> None:
        self.wait()

    def result(self) -> list[torch.Tensor]:
        return self._outputs

    def get_future(self) -> Any:
        future = torch.futures.Future()
        future.set_result(self._outputs)
        return future


DONE = Work()
