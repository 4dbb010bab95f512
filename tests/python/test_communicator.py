"""tutti.Communicator, on NumPy arrays or on CuPy arrays of a GPU that the ranks share."""

import copy
import gc
import importlib
import os
import pathlib
import pickle
import time

import numpy
import pytest
from rank_pool import DEVICE, ON_HOST, RankPool, needs_gpu, needs_host

import tutti

xp = numpy if ON_HOST else pytest.importorskip("cupy")
SIZE = 3
on_ranks = RankPool(__name__, SIZE)


def set_up(rank, size, folder):
    global comm
    path = pathlib.Path(folder, "id")
    if rank == 0:
        path.with_suffix(".new").write_bytes(tutti.unique_id())
        path.with_suffix(".new").rename(path)
    while not path.exists():
        time.sleep(0.01)
    comm = tutti.Communicator(path.read_bytes(), rank, size, timeout=60, name="tests")


def teardown_module():
    on_ranks.stop()


class Exported:
    """An array of which only DLPack is known."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class ExportedBeforeVersion1(Exported):
    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream: array.__dlpack__(stream=stream)


def column(count, dtype="float32"):
    """Row r is the input of rank r."""
    return xp.asarray(numpy.random.default_rng(count).integers(1, 4, (SIZE, count)).astype(dtype))


def same(actual, expected):
    assert actual.tolist() == expected.tolist()


@pytest.mark.parametrize("wrap", [xp.asarray, Exported, ExportedBeforeVersion1], ids=["native", "dlpack", "old dlpack"])
@on_ranks
def test_all_reduce(wrap):
    for dtype in ("int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64"):
        inputs = column(1001, dtype)
        for op in ("sum", "prod", "max", "min"):
            value = inputs[comm.rank].copy()
            comm.all_reduce(wrap(value[1:]), op=op)
            same(value[1:], xp.asarray(getattr(numpy, op)(inputs.tolist(), 0))[1:])
            same(value[0], inputs[comm.rank, 0])

    inputs, out = column(5, "complex64") * (3 + 6j), xp.zeros(5, "complex64")
    comm.all_reduce(wrap(inputs[comm.rank]), wrap(out), op="avg")
    same(out, column(5).sum(0) * (1 + 2j))
    flags = xp.arange(SIZE + 1) <= comm.rank
    comm.all_reduce(wrap(flags))
    assert flags.view("uint8").tolist() == [1] * SIZE + [0]
    comm.all_reduce(wrap(xp.zeros((0, 4))))


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@on_ranks
def test_the_other_collectives(dtype):
    rank, inputs = comm.rank, column(SIZE * 7, dtype).reshape(SIZE, SIZE, 7)
    part, whole = xp.zeros(7, dtype), xp.zeros((SIZE, 7), dtype)
    comm.reduce_scatter(inputs[rank], part)
    same(part, inputs[:, rank].sum(0))
    comm.all_gather(inputs[rank, 0], whole)
    same(whole, inputs[:, 0])
    comm.all_to_all(inputs[rank], whole)
    same(whole, inputs[:, rank])
    for root in range(SIZE):
        value = inputs[rank].copy()
        comm.reduce(value, root=root)
        same(value, inputs.sum(0) if rank == root else inputs[rank])
        comm.broadcast(value, root=root)
        same(value, inputs.sum(0))
        comm.scatter(inputs[root] if rank == root else None, part, root=root)
        same(part, inputs[root, rank])
        comm.gather(part, whole if rank == root else None, root=root)
        assert rank != root or whole.tolist() == inputs[root].tolist()

    uneven = xp.zeros((SIZE * rank, 7), dtype)
    comm.all_to_all(inputs[rank], uneven, rows=[0, 1, 2], out_rows=[rank] * SIZE)
    same(uneven, inputs[:, [slice(0), slice(1), slice(1, 3)][rank]].reshape(-1, 7))


@on_ranks
def test_a_group_keeps_its_arrays_and_starts_nothing_if_it_raises():
    received = xp.zeros(1 << 20)
    with tutti.group():
        comm.send(xp.full(1 << 20, float(comm.rank)), (comm.rank + 1) % SIZE)
        with tutti.group():
            comm.recv(received, (comm.rank - 1) % SIZE)
        reused = xp.full(1 << 20, -1.0)
    same(received[:: 1 << 16], reused[:: 1 << 16] * -((comm.rank - 1) % SIZE))

    value = xp.ones(3)
    with pytest.raises(TypeError), tutti.group():
        comm.all_reduce(value)
        comm.all_reduce([1])
    comm.all_reduce(value)
    assert value.tolist() == [SIZE] * 3


@on_ranks
def test_a_wrong_argument_is_named_and_leaves_the_communicator_usable():
    ones, matrix = xp.ones(4, "float32"), xp.ones((2, 4), "float32")
    elsewhere = Exported(numpy.ones(4))
    if ON_HOST:
        elsewhere.__dlpack_device__ = lambda: (10, 1)
    cases = [
        (ValueError, "the array is on device (amd:1|cpu:0), but", lambda: comm.all_reduce(elsewhere)),
        (TypeError, "the array is a list", lambda: comm.all_reduce([1.0])),
        (TypeError, "the output is a NoneType", lambda: comm.all_gather(ones, None)),
        (TypeError, "output has dtype float64, but the input has float32", lambda: comm.all_reduce(ones, xp.ones(4))),
        (TypeError, "complex64 cannot be reduced with max", lambda: comm.all_reduce(ones.view("complex64"), op="max")),
        (ValueError, r"shape \(2, 2\), but the input has \(4,\)", lambda: comm.all_reduce(ones, ones.reshape(2, 2))),
        (ValueError, r"shape \(2, 4\).*output must be 3 times as large", lambda: comm.all_gather(ones, matrix)),
        (ValueError, r"shape \(4,\).*input must be 3 times as large", lambda: comm.reduce_scatter(matrix, ones)),
        (ValueError, r"shape \(2, 4\), whose first dimension", lambda: comm.all_to_all(matrix, matrix)),
        (ValueError, r"not contiguous.*strides \(4, 16\)", lambda: comm.all_reduce(matrix.T)),
        (ValueError, r"not contiguous.*strides \(1, 4\)", lambda: comm.all_reduce(Exported(matrix.T))),
        (ValueError, r"not contiguous.*strides \(-4,\)", lambda: comm.broadcast(ones[::-1])),
        (ValueError, "op is 'mean'", lambda: comm.all_reduce(ones, op="mean")),
        (ValueError, "peer is 4294967296", lambda: comm.send(ones, 1 << 32)),
        (ValueError, "root is -1", lambda: comm.broadcast(ones, root=-1)),
        ((TypeError, ValueError), "stream", lambda: comm.all_reduce(ones, stream="fast")),
        (TypeError, "unique_id must be", lambda: tutti.Communicator(b"short", 0, 1)),
        (tutti.Error, "id", lambda: tutti.Communicator(bytes(128), 0, 1)),
        (TypeError, "cannot be copied", lambda: copy.copy(comm)),
    ]
    if ON_HOST:
        frozen = numpy.frombuffer(bytes(9), "float32", 2)
        cases += [
            (TypeError, "dtype >f4", lambda: comm.all_reduce(ones.astype(">f4"))),
            (TypeError, "dtype object", lambda: comm.broadcast(ones.astype(object))),
            (ValueError, "read-only", lambda: comm.all_reduce(frozen)),
            (ValueError, "read-only", lambda: comm.recv(Exported(frozen), 0)),
            (ValueError, "not aligned", lambda: comm.all_reduce(numpy.frombuffer(bytearray(9), "float32", 2, 1))),
        ]
    else:
        cases += [(ValueError, "on device cpu, but the communicator is on GPU 0", lambda: comm.send(numpy.ones(1), 0))]
    for kind, message, call in cases:
        with pytest.raises(kind, match=message):
            call()
    comm.all_reduce(ones)
    assert ones.tolist() == [SIZE] * 4


def finish(communicator):
    if not ON_HOST:
        xp.cuda.get_current_stream().synchronize()
    communicator.check()


@on_ranks
def test_split_and_shrink():
    child = comm.split(None if comm.rank == 1 else 5, key=-comm.rank)
    assert child is None if comm.rank == 1 else (child.rank, child.size) == (1 - comm.rank // 2, 2)

    child, value = comm.split(0), xp.ones(3)
    if comm.rank == 1:
        return child.abort()
    with pytest.raises(tutti.Error, match="rank 1") as caught:
        child.all_reduce(xp.ones(3))
        finish(child)
    assert pickle.loads(pickle.dumps(caught.value)).result == tutti.Result.REMOTE_ERROR
    with child.shrink([1]) as survivors:
        survivors.all_reduce(value)
    child.abort()
    assert value.tolist() == [2] * 3
    with pytest.raises(tutti.Error):
        survivors.all_reduce(value)


@on_ranks
def test_the_timeout_is_inherited():
    shared = xp.asarray(numpy.frombuffer(tutti.unique_id() if comm.rank == 0 else bytes(128), "uint8").copy())
    comm.broadcast(shared)
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("TUTTI_TIMEOUT", raising=False)
        with tutti.Communicator(shared.tobytes(), comm.rank, SIZE, timeout=2) as parent:
            child = parent.split(0)
    if comm.rank == 0:
        with pytest.raises(tutti.Error, match="waited more than 2 s"):
            child.recv(xp.ones(1), 1)
            finish(child)
    comm.all_reduce(shared)
    finish(comm)
    child.abort()


@needs_host
@on_ranks
def test_a_forgotten_communicator_is_freed():
    def shared_segments():
        return pathlib.Path(f"/proc/{os.getpid()}/maps").read_text().count("SYSV")

    gc.collect()
    before, child = shared_segments(), comm.split(0)
    assert shared_segments() > before
    del child
    assert shared_segments() == before


@on_ranks
def test_pytorch_tensors():
    torch = importlib.import_module("torch")
    for wrap in (torch.as_tensor, Exported):
        value = torch.ones(3, dtype=torch.bfloat16, device=DEVICE)
        comm.all_reduce(wrap(value))
        assert value.tolist() == [SIZE] * 3
    view = value[1:]
    value.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="has been freed"):
        comm.all_reduce(view)


@needs_gpu
@on_ranks
def test_streams_and_graphs():
    stream, value = xp.cuda.Stream(non_blocking=True), xp.ones(1000, "float32")
    xp.cuda.runtime.deviceSynchronize()
    with stream:
        stream.begin_capture()
        comm.all_reduce(value)
        graph = stream.end_capture()
    for named in (stream, stream.ptr):
        graph.launch(stream)
        comm.all_reduce(value, stream=named)
    stream.synchronize()
    assert value.tolist() == [SIZE**4] * 1000
