"""Runs a process group's operations on a GPU, with the stream order of PyTorch's NCCL back end."""

import datetime
import threading
from collections.abc import Sequence
from typing import Any

import torch

from tutti._library import Error
from tutti.communicator import Communicator
from tutti.distributed.work import DONE, NO_TIMEOUT, Operation, Work, merged, poll


class GpuWork(Work):
    """An operation on the group's own stream. The caching allocator must not reuse its tensors before it has run."""

    def __init__(self, operation: Operation, communicator: Communicator, stream: Any, caller: Any) -> None:
        super().__init__(operation.outputs)
        self._name, self._communicator, self._stream, self._caller = operation.name, communicator, stream, caller
        self._held = operation.tensors()
        self._event = stream.record_event()

    def wait(self, timeout: datetime.timedelta = NO_TIMEOUT) -> bool:
        """Makes the current stream wait. With a timeout, the thread waits too."""
        current = torch.cuda.current_stream(self._stream.device)
        current.wait_event(self._event)
        if current == self._caller:
            self._held = []  # reuse on this stream comes after the event
        if timeout > NO_TIMEOUT:
            poll(self._event.query, self._name, timeout)
            self._communicator.check()
        return True

    def is_completed(self) -> bool:
        return bool(self._event.query())

    def exception(self) -> BaseException | None:
        try:
            self._communicator.check()
        except Error as error:
            return error
        return None

    def get_future(self) -> Any:
        """It is complete at once. Whoever uses it makes their stream wait."""
        future = torch.futures.Future(devices=[self._stream.device])
        with torch.cuda.stream(self._stream):
            future.set_result(self._outputs)
        return future

    def __del__(self) -> None:
        for tensor in self._held:
            tensor.record_stream(self._stream)


class GpuBarrier(GpuWork):
    def wait(self, timeout: datetime.timedelta = NO_TIMEOUT) -> bool:
        super().wait(timeout)
        self._event.synchronize()
        self._communicator.check()
        return True


class GpuRunner:
    def __init__(self, communicator: Communicator) -> None:
        self._communicator = communicator
        self._stream = torch.cuda.Stream(communicator.device)
        self._launching = threading.Lock()

    def run(self, operation: Operation, asynchronous: bool) -> Work:
        if not asynchronous:
            with self._launching:
                operation.run(self._communicator, torch._C._cuda_getCurrentRawStream(self._communicator.device))
            return DONE
        return self._start(operation, GpuWork)

    def run_barrier(self, operation: Operation, asynchronous: bool) -> Work:
        return self._start(operation, GpuBarrier)

    def run_batch(self, operations: Sequence[Operation]) -> Work:
        return self._start(merged("coalesced", operations), GpuWork)

    def drain(self) -> None:
        """The library keeps a communicator's calls in order."""

    def close(self) -> None:
        self._communicator.close()

    def abort(self) -> None:
        self._communicator.abort()

    def _start(self, operation: Operation, kind: type[GpuWork]) -> Work:
        caller = torch.cuda.current_stream(self._stream.device)
        self._stream.wait_stream(caller)
        with self._launching, torch.cuda.stream(self._stream):
            operation.run(self._communicator, self._stream.cuda_stream)
        return kind(operation, self._communicator, self._stream, caller)
