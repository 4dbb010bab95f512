"""The process group. It is written in Python, so that a wheel is not tied to one version of PyTorch."""

import atexit
import datetime
import functools
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor

from tutti._library import Error, Result, backend
from tutti._registration import NAME
from tutti.communicator import Communicator, exiting_on_error, unique_id
from tutti.distributed.gpu import GpuRunner
from tutti.distributed.host import HostRunner
from tutti.distributed.operations import Operations
from tutti.distributed.work import DONE, NO_TIMEOUT, Operation, Work, merged, poll

Tensors = Sequence[Tensor]
_Method = TypeVar("_Method", bound=Callable[..., Any])

# What PyTorch called these methods before 2.14.
_OLDER_NAMES = {
    "all_gather_single": "_allgather_base",
    "all_gather_single_coalesced": "allgather_into_tensor_coalesced",
    "all_to_all_single": "alltoall_base",
    "gather_single": "gather_into_tensor",
    "reduce_scatter_single": "_reduce_scatter_base",
    "reduce_scatter_single_coalesced": "reduce_scatter_tensor_coalesced",
}


def _first_tensor(arguments: object) -> Any:
    if isinstance(arguments, list | tuple):
        return next((tensor for tensor in map(_first_tensor, arguments) if tensor is not None), None)
    return arguments if isinstance(arguments, Tensor) else None


def _only(items: Any) -> Any:
    """PyTorch's calls take lists, from a time when a process could have a tensor on each of its GPUs."""
    if isinstance(items, Tensor):
        return items
    if len(items) != 1:
        raise ValueError(f"a call takes one tensor for each process, not {len(items)}")
    return items[0]


def _default_gpu() -> int:
    """For a call without a tensor: the current GPU if it is in use, else another that is, else the local rank's."""
    gpus = torch.cuda.device_count()
    in_use = filter(torch._C._cuda_hasPrimaryContext, (torch.cuda.current_device(), *range(gpus)))
    return int(next(in_use, int(os.environ.get("LOCAL_RANK") or dist.get_rank()) % gpus))


def _uncoalesced_batch_size() -> int:
    """The length of the list if batch_isend_irecv is the caller's caller, else 0.

    Before PyTorch 2.14 that function does not tell a Python process group where a batch starts and ends.
    """
    frame = sys._getframe()
    while frame.f_back and frame.f_globals["__name__"].startswith(("tutti.", "torch.distributed.")):
        if frame.f_code is dist.batch_isend_irecv.__code__:
            return len(frame.f_locals["p2p_op_list"])
        frame = frame.f_back
    return 0


def _reduce_op(opts: Any, op: Any = None) -> Any:
    """Programs that call a group's methods themselves may pass the operator in place of the options."""
    op = getattr(opts, "reduceOp", opts if op is None else op)
    return op if isinstance(op, dist.ReduceOp) else dist.ReduceOp(dist.ReduceOp.SUM if op is None else op)


def _connected(method: _Method) -> _Method:
    """Connects on the device of the call's tensors. In a group such as "cpu:gloo,cuda:tutti", Gloo gets the CPU's."""
    name = method.__name__
    name = name if hasattr(dist.ProcessGroup, name) else _OLDER_NAMES[name]

    @functools.wraps(method)
    def call(self: "ProcessGroup", *arguments: Any, **options: Any) -> Any:
        if self._runner is None or self._has_gloo:
            tensor = _first_tensor((*arguments, *options.values()))
            if self._has_gloo and tensor is not None and tensor.is_cpu:
                return getattr(self._gloo, name)(*arguments, **options)
            self._connect(None if tensor is None else tensor.device)
        try:
            return method(self, *arguments, **options)
        except Exception:
            self._drop_batch()
            raise

    return cast(_Method, call)


class ProcessGroup(dist.ProcessGroup):  # type: ignore[misc]
    """The methods are those that PyTorch calls, from Python or through its C++ base class."""

    supports_coalescing = True
    supports_splitting = True  # so that PyTorch calls eager_connect_single_device()
    supports_shrinking = supports_time_estimate = False

    def __init__(self, store: Any, rank: int, size: int, timeout: datetime.timedelta) -> None:
        super().__init__(rank, size)
        self._store, self._timeout = store, timeout
        self._name = self._description = ""
        self._communicator: Communicator
        self._operations: Operations
        self._runner: GpuRunner | HostRunner | None = None
        self._ended = False
        self._process = os.getpid()
        self._batch: list[Operation] | None = None  # the operations since coalescing has started
        self._batch_size = 0  # if not 0, the batch ends when it has this many
        if backend() == "host":
            self._connect(None)

    def communicator(self) -> Communicator:
        self._connect(None).drain()
        return self._communicator

    # ---- Collectives ----

    @_connected
    def allreduce(self, tensors: Tensors, opts: Any = None, *, op: Any = None) -> Work:
        return self._run(self._operations.all_reduce(_only(tensors), _reduce_op(opts, op)), opts)

    @_connected
    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> Work:
        operations = [self._operations.all_reduce(tensor, _reduce_op(opts)) for tensor in tensors]
        return self._run(merged("all_reduce", operations), opts)

    @_connected
    def reduce(self, tensors: Tensors, opts: Any) -> Work:
        return self._run(self._operations.reduce(_only(tensors), opts.reduceOp, opts.rootRank), opts)

    @_connected
    def broadcast(self, tensors: Tensors, opts: Any = None, *, root: int = 0) -> Work:
        root = opts if isinstance(opts, int) else getattr(opts, "rootRank", root)
        return self._run(self._operations.broadcast(_only(tensors), root), opts)

    @_connected
    def allgather(self, outputs: Any, inputs: Tensors, opts: Any = None) -> Work:
        outputs = outputs if isinstance(inputs, Tensor) else _only(outputs)
        return self._run(self._operations.all_gather_list(outputs, _only(inputs)), opts)

    @_connected
    def allgather_coalesced(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None) -> Work:
        """outputs[r][i] comes from inputs[i] of rank r."""
        pairs = zip(zip(*outputs, strict=True), inputs, strict=True)
        return self._run(merged("all_gather", [self._operations.all_gather_list(*pair) for pair in pairs]), opts)

    @_connected
    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        return self._run(self._operations.all_gather(output, tensor), opts)

    @_connected
    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        operations = [self._operations.all_gather(*pair) for pair in zip(outputs, inputs, strict=True)]
        return self._run(merged("all_gather", operations), opts)

    @_connected
    def gather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any) -> Work:
        operation = self._operations.gather_list(outputs[0] if outputs else (), _only(inputs), opts.rootRank)
        return self._run(operation, opts)

    @_connected
    def gather_single(self, output: Tensor, tensor: Tensor, opts: Any) -> Work:
        return self._run(self._operations.gather(output, tensor, opts.rootRank), opts)

    @_connected
    def scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any) -> Work:
        operation = self._operations.scatter_list(_only(outputs), inputs[0] if inputs else (), opts.rootRank)
        return self._run(operation, opts)

    @_connected
    def reduce_scatter(self, outputs: Tensors, inputs: Any, opts: Any = None, *, op: Any = None) -> Work:
        inputs = inputs if isinstance(outputs, Tensor) else _only(inputs)
        return self._run(self._operations.reduce_scatter_list(_only(outputs), inputs, _reduce_op(opts, op)), opts)

    @_connected
    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        return self._run(self._operations.reduce_scatter(output, tensor, _reduce_op(opts)), opts)

    @_connected
    def reduce_scatter_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        pairs = zip(outputs, inputs, strict=True)
        operations = [self._operations.reduce_scatter(*pair, _reduce_op(opts)) for pair in pairs]
        return self._run(merged("reduce_scatter", operations), opts)

    @_connected
    def all_to_all_single(
        self, output: Tensor, tensor: Tensor, out_rows: Sequence[int], rows: Sequence[int], opts: Any = None
    ) -> Work:
        return self._run(self._operations.all_to_all(output, tensor, out_rows, rows), opts)

    @_connected
    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        return self._run(self._operations.all_to_all_list(outputs, inputs), opts)

    def barrier(self, opts: Any = None, *, timeout: datetime.timedelta | None = None) -> Work:
        opts = opts or dist.BarrierOptions()
        runner = self._connect(torch.device("cuda", opts.device_ids[0]) if opts.device_ids else None)
        timeout = timeout or opts.timeout
        limited = timeout > NO_TIMEOUT and not opts.asyncOp
        work = runner.run_barrier(self._operations.barrier(), opts.asyncOp or limited)
        if limited:
            work.wait(timeout)
        return work

    # ---- Messages. As with NCCL, they match in order, not by tag. ----

    @_connected
    def send(self, tensors: Tensors, peer: int, tag: int = 0) -> Work | None:
        return self._message(self._operations.send(_only(tensors), peer, tag))

    @_connected
    def recv(self, tensors: Tensors, peer: int, tag: int = 0) -> Work | None:
        return self._message(self._operations.recv(_only(tensors), peer, tag))

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> Work:
        raise ValueError(f'the back end "{NAME}" cannot receive from any source; pass src')

    def _start_coalescing(self, device: torch.device | None = None) -> None:
        self._batch, self._batch_size = [], 0

    def _end_coalescing(self, device: torch.device | None = None) -> Work:
        batch, self._batch = self._batch, None
        return self._connect(None).run_batch(batch) if batch else DONE

    start_coalescing, end_coalescing = _start_coalescing, _end_coalescing

    # ---- The group's life ----

    def eager_connect_single_device(self, device: torch.device) -> None:
        self._connect(device)

    def set_timeout(self, timeout: datetime.timedelta) -> None:
        if self._runner is not None and timeout != self._timeout:
            warnings.warn(f"a group that has connected keeps its timeout of {self._timeout}", stacklevel=2)
        else:
            self._timeout = timeout

    def shutdown(self) -> None:
        if runner := self._end():
            runner.close()

    def abort(self) -> None:
        if runner := self._end():
            runner.abort()

    # ---- What the base class would ask a C++ back end for ----

    def getBackendName(self) -> str:
        return NAME

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def supports_tensor_alloc(self, device: torch.device) -> bool:
        return False

    def get_group_store(self) -> Any:
        return self._store

    @property
    def _device_types(self) -> list[torch.device]:
        if self not in dist.distributed_c10d._world.pg_map:
            return []  # while it is being made, or PyTorch would attach a flight recorder that needs a C++ back end
        kinds = ["cpu"] if backend() == "host" else ["cuda", "cpu"] if self._has_gloo else ["cuda"]
        return [torch.device(kind) for kind in kinds]

    def _get_backend(self, device: torch.device) -> Any:
        return self._gloo._get_backend(device) if device.type == "cpu" and self._has_gloo else self

    get_backend = _get_backend

    # ---- Helpers ----

    def _run(self, operation: Operation, opts: Any) -> Work:
        if self._batch is not None:
            self._batch.append(operation)
            return DONE
        return self._connect(None).run(operation, getattr(opts, "asyncOp", True))

    def _message(self, operation: Operation) -> Work | None:
        if self._batch is None and (size := _uncoalesced_batch_size()):
            self._batch, self._batch_size = [], size
        work = self._run(operation, None)
        if self._batch is None or not self._batch_size:
            return work
        return self._end_coalescing() if len(self._batch) == self._batch_size else None

    def _drop_batch(self) -> None:
        """PyTorch does not end a batch that raises, and would put off all later collectives."""
        if self._batch is not None:
            self._batch = None
            dist.distributed_c10d._world.pg_coalesce_state.pop(self, None)

    def _connect(self, device: torch.device | None) -> GpuRunner | HostRunner:
        if self._runner is not None:
            return self._runner
        if self._ended:
            raise Error("the process group has been destroyed or aborted", Result.INVALID_USAGE)
        ordinal = None
        if backend() != "host":
            if device is not None and device.type != "cuda":
                raise ValueError(
                    f"the tensor is on device {device}, but Tutti's {backend()} back end takes GPU tensors"
                )
            if torch.cuda.is_current_stream_capturing():
                raise RuntimeError("a group cannot connect during graph capture; make one call on it before")
            ordinal = _default_gpu() if device is None else device.index
        self._communicator = self._join("all", self.rank(), self.size(), ordinal, lambda: None)
        self._operations = Operations(self._communicator)
        on_host = ordinal is None
        self._runner = HostRunner(self._communicator, self._join_pair) if on_host else GpuRunner(self._communicator)
        atexit.register(self._end_at_exit)
        return self._runner

    def _join(self, name: str, rank: int, size: int, device: int | None, check: Callable[[], None]) -> Communicator:
        """Each reader deletes its copy of the id, because a later group may have the same name and store."""
        if rank == 0:
            joined = unique_id()
            for reader in range(1, size):
                self._store.set(f"{NAME}/{name}/{reader}", joined)
        else:
            key = f"{NAME}/{name}/{rank}"

            def has_arrived() -> bool:
                check()
                return bool(self._store.check([key]))

            poll(has_arrived, "the wait for the first rank to connect", self._timeout)
            joined = self._store.get(key)
            self._store.delete_key(key)
        label = self._description if name == "all" else f"{self._description} {name}"
        return Communicator(joined, rank, size, device=device, timeout=self._timeout, name=label.strip())

    def _join_pair(self, source: int, target: int) -> Communicator:
        return self._join(f"from {source} to {target}", int(self.rank() == target), 2, None, self._communicator.check)

    def _end(self) -> GpuRunner | HostRunner | None:
        atexit.unregister(self._end_at_exit)
        runner, self._runner, self._ended = self._runner, None, True
        return runner

    def _end_at_exit(self) -> None:
        if os.getpid() == self._process:
            (self.abort if exiting_on_error() else self.shutdown)()

    @functools.cached_property
    def _has_gloo(self) -> bool:
        return "cpu:gloo" in dist.distributed_c10d._world.pg_backend_config.get(self, "")

    @functools.cached_property
    def _gloo(self) -> Any:
        store = dist.PrefixStore("gloo", self._store)
        group = dist.ProcessGroup(store, self.rank(), self.size())
        gloo = dist.ProcessGroupGloo(store, self.rank(), self.size(), self._timeout)
        group._register_backend(torch.device("cpu"), dist.ProcessGroup.BackendType.GLOO, gloo)
        return group


for _name, _older in _OLDER_NAMES.items():
    setattr(ProcessGroup, _older, getattr(ProcessGroup, _name))
