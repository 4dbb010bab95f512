"""PyTorch over Tutti. It needs a GPU, which the ranks may share:

    tutti run -- torchrun --standalone --nproc-per-node 4 tests/pytorch/distributed_test.py

With --lazy, communicators are made at their first use, each from an id of its own and not by a split.
tests/python runs the same functions on the back end "tutti", there also on the CPU.
"""

import functools
import os
import pathlib
import sys
import tempfile

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

DEVICE = os.environ.get("TEST_DEVICE", "cuda")
RANK = int(os.environ.get("RANK", "0"))
SIZE = int(os.environ.get("WORLD_SIZE", "1"))
RANKS = range(SIZE)
COUNTS = (1, 1001, 1 << 20 if DEVICE == "cuda" else 1 << 17)
WIDTH = 2048 if DEVICE == "cuda" else 256  # of the model for tensor parallelism
STEPS = 20
ROWS = 8  # of a batch, for each rank


@functools.cache
def integers(rank, count):
    generator = torch.Generator().manual_seed(1000 * count + rank)
    return torch.randint(1, 4, (count,), generator=generator, dtype=torch.int8)


def data(rank, count, dtype=torch.float32):
    """Small integers, whose sums and products are exact in every type."""
    return integers(rank, count).to(DEVICE, dtype, copy=True)


def column(count, dtype=torch.float32, ranks=RANKS):
    return torch.stack([data(rank, count, dtype) for rank in ranks])


def same(actual, expected):
    torch.testing.assert_close(actual, expected.to(actual.dtype), rtol=0, atol=0)


def test_all_reduce():
    op = dist.ReduceOp
    references = {op.SUM: torch.sum, op.PRODUCT: torch.prod, op.MIN: torch.amin, op.MAX: torch.amax}
    floats = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
    for count in COUNTS:
        for dtype in (torch.int8, torch.uint8, torch.int32, torch.int64, *floats):
            inputs = column(count, dtype)
            for operator, reference in references.items():
                value = inputs[RANK].clone()
                dist.all_reduce(value, operator)
                same(value, reference(inputs, 0))
    value = data(RANK, 1001)
    dist.all_reduce(value, op.AVG, async_op=True).wait()
    torch.testing.assert_close(value, column(1001).mean(0))
    for factor in (0.5, torch.tensor([0.5], device=DEVICE)):
        value = data(RANK, 1001)
        dist.all_reduce(value, dist._make_nccl_premul_sum(factor))
        same(value, column(1001).sum(0) / 2)
    flags = torch.arange(SIZE + 1, device=DEVICE) == RANK
    dist.all_reduce(flags)
    assert flags.tolist() == [True] * SIZE + [False]


def test_rooted():
    for count in COUNTS:
        inputs = column(count)
        for root in RANKS:
            value = inputs[RANK].clone()
            dist.broadcast(value, root)
            same(value, inputs[root])

            value = inputs[RANK].clone()
            dist.reduce(value, root)
            same(value, inputs.sum(0) if root == RANK else inputs[RANK])

            parts = torch.zeros_like(inputs)
            dist.gather(inputs[RANK], list(parts) if root == RANK else None, root)
            same(parts, inputs * (root == RANK))

            value = torch.zeros(count, device=DEVICE)
            dist.scatter(value, list(inputs) if root == RANK else None, root)
            same(value, inputs[RANK])


def test_all_gather():
    for count in COUNTS:
        parts = torch.zeros(SIZE, count, device=DEVICE)
        dist.all_gather_into_tensor(parts, data(RANK, count))
        same(parts, column(count))
        dist.all_gather(list(parts.zero_()), data(RANK, count))
        same(parts, column(count))
    uneven = [torch.zeros(rank + 1, device=DEVICE) for rank in RANKS]
    dist.all_gather(uneven, data(RANK, RANK + 1))
    same(torch.cat(uneven), torch.cat([data(rank, rank + 1) for rank in RANKS]))


def test_reduce_scatter():
    for count in COUNTS:
        inputs = column(SIZE * count).view(SIZE, SIZE, count)
        value = torch.zeros(count, device=DEVICE)
        dist.reduce_scatter_tensor(value, inputs[RANK].flatten())
        same(value, inputs[:, RANK].sum(0))
        dist.reduce_scatter(value.zero_(), list(inputs[RANK]))
        same(value, inputs[:, RANK].sum(0))


def test_all_to_all():
    for count in COUNTS:
        inputs = column(SIZE * count).view(SIZE, SIZE, count)
        parts = torch.zeros(SIZE, count, device=DEVICE)
        dist.all_to_all_single(parts, inputs[RANK])
        same(parts, inputs[:, RANK])
        dist.all_to_all(list(parts.zero_()), list(inputs[RANK]))
        same(parts, inputs[:, RANK])
    sent = [data(RANK, 100 * peer) for peer in RANKS]  # nothing goes to rank 0
    received = torch.zeros(100 * RANK * SIZE, device=DEVICE)
    dist.all_to_all_single(received, torch.cat(sent), [100 * RANK] * SIZE, [len(part) for part in sent])
    same(received, column(100 * RANK).flatten())


def test_objects_and_barrier():
    gathered = [None] * SIZE
    dist.all_gather_object(gathered, {"rank": RANK})
    assert gathered == [{"rank": rank} for rank in RANKS]
    words = [f"from {RANK}"]
    dist.broadcast_object_list(words, SIZE - 1)
    assert words == [f"from {SIZE - 1}"]
    gathered = [None] * SIZE
    dist.gather_object(RANK, gathered if RANK == 0 else None)
    assert RANK != 0 or gathered == list(RANKS)
    dist.scatter_object_list(words, [str(rank) for rank in RANKS] if RANK == 0 else None)
    assert words == [str(RANK)]
    dist.barrier()


def test_coalesced():
    values = [data(RANK, count) for count in COUNTS]
    with dist._coalescing_manager():
        for value in values:
            dist.all_reduce(value)
    for value in values:
        same(value, column(len(value)).sum(0))


def test_point_to_point():
    after, before = (RANK + 1) % SIZE, (RANK - 1) % SIZE
    received = [torch.zeros(count, device=DEVICE) for count in COUNTS]
    operations = [dist.P2POp(dist.irecv, value, before) for value in received]
    operations += [dist.P2POp(dist.isend, data(RANK, count), after) for count in COUNTS]
    for request in dist.batch_isend_irecv(operations):
        request.wait()
    for value in received:
        same(value, data(before, len(value)))

    value = data(RANK, 1001)  # passed down the line
    if RANK > 0:
        dist.recv(value, before)
    if RANK < SIZE - 1:
        dist.send(value, after)
    same(value, data(0, 1001))


def test_new_group():
    halves = [list(RANKS[parity::2]) for parity in (0, 1)]
    for ranks, group in [(ranks, dist.new_group(ranks)) for ranks in (*halves, list(RANKS))]:
        if RANK in ranks:
            value = data(RANK, 1 << 20)
            dist.all_reduce(value, group=group)
            same(value, column(1 << 20, ranks=ranks).sum(0))
            dist.destroy_process_group(group)


def test_graph_capture():
    values = [torch.zeros(count, device=DEVICE) for count in COUNTS]
    parts = torch.zeros(SIZE, COUNTS[1], device=DEVICE)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for value in values:
            dist.all_reduce(value)
        dist.all_gather_into_tensor(parts, values[1] + RANK)
    for step in range(5):
        for value in values:
            value.copy_(data(RANK, len(value)) + step)
        graph.replay()
        for value in values:
            same(value, (column(len(value)) + step).sum(0))
        same(parts, torch.stack([values[1] + rank for rank in RANKS]))
        eager = data(RANK, 7)
        dist.all_reduce(eager)
        same(eager, column(7).sum(0))


def test_registered_memory_pool():
    backend = dist.group.WORLD._get_backend(torch.device(DEVICE))
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        value = torch.empty(1 << 21, device=DEVICE)
    for symmetric in (False, True):
        backend.register_mem_pool(pool, symm=symmetric)
        dist.all_reduce(value.copy_(data(RANK, len(value))))
        same(value, column(len(value)).sum(0))
        backend.deregister_mem_pool(pool)


def new_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(64, 512), nn.GELU(), nn.Linear(512, 511), nn.GELU(), nn.Linear(511, 10)).to(DEVICE)


def train(model, rows):
    """Takes the given rows of each batch, and returns the model's answers to a last one."""
    generator = torch.Generator().manual_seed(1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for _ in range(STEPS):
        batch = torch.randn(SIZE * ROWS, 64, generator=generator).to(DEVICE)[rows]
        optimizer.zero_grad()
        nn.functional.mse_loss(model(batch), batch[:, :10]).backward()
        optimizer.step()
    with torch.no_grad():
        return model(torch.randn(32, 64, generator=generator).to(DEVICE))


def matches_one_process(model):
    own_rows = slice(RANK * ROWS, (RANK + 1) * ROWS)
    expected = train(new_model(), slice(None))
    torch.testing.assert_close(train(model, own_rows), expected, rtol=1e-4, atol=1e-5)
    assert not torch.allclose(train(new_model(), own_rows), expected, atol=1e-2), "the test cannot tell"


def test_ddp():
    matches_one_process(DistributedDataParallel(new_model(), bucket_cap_mb=0.2))


def test_fsdp():
    model = new_model()
    mesh = init_device_mesh(DEVICE, (SIZE,))
    for layer in model[::2]:
        fully_shard(layer, mesh=mesh)
    matches_one_process(fully_shard(model, mesh=mesh))


def test_fsdp_with_tensor_parallelism():
    """The two kinds of communicator run at the same time, with messages that take all of their blocks."""
    parallel = 2 if SIZE % 2 == 0 else 1
    mesh = init_device_mesh(DEVICE, (SIZE // parallel, parallel), mesh_dim_names=("data", "tensor"))

    def wide_model():
        torch.manual_seed(0)
        sizes = [(64, WIDTH), (WIDTH, WIDTH), (WIDTH, WIDTH), (WIDTH, 10)]
        return nn.Sequential(*(layer for size in sizes for layer in (nn.Linear(*size), nn.Tanh()))).to(DEVICE)

    styles = {"0": ColwiseParallel(), "2": RowwiseParallel(), "4": ColwiseParallel(), "6": RowwiseParallel()}
    model = parallelize_module(wide_model(), mesh["tensor"], styles)
    for layer in model[::2]:
        fully_shard(layer, mesh=mesh["data"])
    first = RANK // parallel * parallel * ROWS
    actual = train(fully_shard(model, mesh=mesh["data"]), slice(first, first + parallel * ROWS))
    torch.testing.assert_close(actual, train(wide_model(), slice(None)), rtol=1e-3, atol=1e-3)


def test_fsdp_1():
    matches_one_process(FullyShardedDataParallel(new_model(), device_id=torch.cuda.current_device()))


def main():
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU. If it finds one without `tutti run`, that is a fault of Tutti's.")
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    torch.cuda.set_device(device)
    with tempfile.TemporaryDirectory() as folder:
        log = pathlib.Path(folder, "log")
        log.touch()
        os.environ.update(NCCL_DEBUG="TRACE", NCCL_DEBUG_FILE=str(log))
        dist.init_process_group("nccl", device_id=None if "--lazy" in sys.argv else device)
        for name, test in list(globals().items()):
            if name.startswith("test_"):
                before = log.read_text().count(" Tutti ")
                test()
                served = log.read_text().count(" Tutti ") - before
                assert served > 0, f"Tutti logged nothing in {name}; was this started with `tutti run`?"
                if RANK == 0:
                    print(f"{name}: ok, with {served} lines in Tutti's log", flush=True)
        assert "zero-copy" in log.read_text()
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
