"""The torch.distributed back end, on CPU tensors or on a GPU that the ranks share."""

import datetime
import importlib
import pathlib
import sys
import time
import weakref

import pytest
import torch
import torch.distributed as dist
from rank_pool import DEVICE, ON_HOST, RankPool, needs_gpu, needs_host
from torch import nn

import tutti
import tutti.distributed

SHARED = pathlib.Path(__file__).parents[1] / "pytorch"
sys.path.append(str(SHARED))
LARGE = 4 << 20  # elements; more than a FIFO holds


def set_up(rank, size, folder):
    timeout = datetime.timedelta(seconds=120)
    dist.init_process_group("tutti", f"file://{folder}/store", timeout, size, rank)


on_ranks = RankPool(__name__, 4)


def teardown_module():
    on_ranks.stop()


def shared():
    """The tests that also run on PyTorch's NCCL back end. They read the rank when they are imported."""
    return importlib.import_module("distributed_test")


def full(value, count=5, dtype=torch.float32):
    return torch.full((count,), value, dtype=dtype, device=DEVICE)


def equal(tensor, value):
    assert tensor.eq(value).all().item(), f"{tensor} is not {value}"


def shared_tests():
    source = (SHARED / "distributed_test.py").read_text()
    names = [line[4:].partition("(")[0] for line in source.splitlines() if line.startswith("def test_")]
    names.remove("test_registered_memory_pool")  # a method of ProcessGroupNCCL
    return [
        pytest.param(name, marks=needs_gpu if name in ("test_graph_capture", "test_fsdp_1") else ()) for name in names
    ]


@pytest.mark.parametrize("name", shared_tests())
def test_as_on_nccl(name):
    on_ranks.run("distributed_test", name)


@on_ranks
def test_asynchronous_calls_keep_their_order():
    value = full(1, 100_000)
    works = [dist.all_reduce(value, async_op=True) for _ in range(3)]
    dist.all_reduce(value)
    equal(value, 4**4)
    assert all(work.wait() and work.is_completed() and work.is_success() for work in works)
    assert works[0].result()[0] is value


@on_ranks
def test_a_call_is_pending_until_its_peers_make_it():
    value = full(1)
    if dist.get_rank() == 0:
        work = dist.all_reduce(value, async_op=True)
        assert not work.is_completed()
        with pytest.raises(tutti.Error, match="all_reduce has not completed within 0.05 s"):
            work.wait(datetime.timedelta(seconds=0.05))
        dist.group.WORLD.get_group_store().set("go", "")
    else:
        while not dist.group.WORLD.get_group_store().check(["go"]):
            time.sleep(0.01)
        work = dist.all_reduce(value, async_op=True)
    work.wait(datetime.timedelta(seconds=60))
    assert work.is_completed()
    equal(value, 4)


@on_ranks
def test_futures():
    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0] + 1

    equal(dist.all_reduce(full(1, LARGE), async_op=True).get_future().then(again).wait(), 17)


@on_ranks
def test_tensors_live_as_long_as_their_call_and_no_longer():
    gathered = full(0, 4 * LARGE)
    value = full(3, LARGE)
    watched = weakref.ref(value)
    dist.all_gather_into_tensor(gathered, value, async_op=True)
    del value
    reused = [full(7, LARGE) for _ in range(2)]
    dist.barrier()
    equal(gathered, 3)
    equal(reused[0], 7)
    dist.all_reduce(full(1), async_op=True).wait()
    assert watched() is None


@needs_gpu
@on_ranks
def test_stream_order():
    with torch.cuda.stream(torch.cuda.Stream()):
        for asynchronous in (False, True):
            value = full(0, LARGE)
            torch.cuda._sleep(20_000_000 * (1 + dist.get_rank()))
            work = dist.all_reduce(value.add_(1), async_op=asynchronous)
            if work:
                work.wait()
            equal(value.clone(), 4)


@needs_gpu
@on_ranks
def test_graph_capture_of_asynchronous_calls_and_messages():
    rank, value, received = dist.get_rank(), full(0), full(0)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.all_reduce(value, async_op=True).wait()
        batch = [dist.P2POp(dist.isend, value + rank, (rank + 1) % 4), dist.P2POp(dist.irecv, received, (rank - 1) % 4)]
        for work in dist.batch_isend_irecv(batch):
            work.wait()
    for step in range(3):
        value.fill_(step)
        graph.replay()
        equal(received, 4 * step + (rank - 1) % 4)


@on_ranks
def test_a_batch_may_send_first_and_to_its_own_rank():
    rank = dist.get_rank()
    received, own = full(-1, LARGE), full(-1)
    batch = [
        dist.P2POp(dist.isend, full(rank, LARGE), (rank + 1) % 4),
        dist.P2POp(dist.isend, full(9), rank),
        dist.P2POp(dist.irecv, received, (rank - 1) % 4),
        dist.P2POp(dist.irecv, own, rank),
    ]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    equal(received, (rank - 1) % 4)
    equal(own, 9)


@needs_host
@on_ranks
def test_pending_messages_hold_up_nothing_on_the_cpu():
    rank, received, value = dist.get_rank(), full(-1, LARGE), full(1)
    sending = dist.isend(full(rank, LARGE), (rank + 1) % 4)
    dist.all_reduce(value)
    dist.recv(received, (rank - 1) % 4)
    sending.wait()
    equal(received, (rank - 1) % 4)
    equal(value, 4)


@needs_host
@on_ranks
def test_a_receive_checks_its_tag_on_the_cpu():
    if dist.get_rank() == 0:
        for tag in (7, 8):
            dist.send(full(tag), 1, tag=tag)
    elif dist.get_rank() == 1:
        dist.recv(full(0), 0, tag=7)
        with pytest.raises(tutti.Error, match="a receive with tag 9 got a message with tag 8"):
            dist.recv(full(0), 0, tag=9)


@on_ranks
def test_a_message_as_the_first_call_of_a_group():
    group, value = dist.new_group(), full(dist.get_rank())
    if dist.get_rank() == 1:
        dist.send(value, 2, group)
    elif dist.get_rank() == 2:
        dist.recv(value, 1, group)
        equal(value, 1)
    dist.barrier(group)
    dist.destroy_process_group(group)


@on_ranks
def test_coalescing_with_a_device():
    values = [full(1), full(2, 1000)]
    with dist._coalescing_manager(device=torch.device(DEVICE), async_ops=True) as manager:
        for value in values:
            dist.all_reduce(value)
    manager.wait()
    equal(values[0], 4)
    equal(values[1], 8)


@on_ranks
def test_layouts_and_types():
    rank = dist.get_rank()
    image = torch.arange(120.0, device=DEVICE).view(2, 3, 4, 5)
    value = image.contiguous(memory_format=torch.channels_last)
    dist.all_reduce(value)
    equal(value, 4 * image)

    for dtype in (torch.int16, torch.bool, torch.complex64, torch.float8_e5m2fnuz):
        value = full(rank).to(dtype)
        dist.broadcast(value, 1)
        assert torch.equal(value.view(torch.uint8), full(1).to(dtype).view(torch.uint8))

    for value in (torch.tensor(1.0, device=DEVICE), full(1, 0), full(1).requires_grad_()):
        dist.all_reduce(value)
        equal(value, 4)

    with torch.inference_mode():
        columns = torch.zeros(5, 4, device=DEVICE)
        dist.all_gather(list(columns.T), full(rank), async_op=True).wait()
        equal(columns, torch.arange(4, device=DEVICE))

    part = full(0, rank + 1)
    dist.reduce_scatter(part, [full(peer, peer + 1) for peer in range(4)])
    equal(part, 4 * rank)


@on_ranks
def test_a_wrong_argument_is_named_and_leaves_the_group_usable():
    elsewhere = torch.ones(5, device="meta" if ON_HOST else "cpu")
    matrix = torch.ones(4, 6, device=DEVICE)
    cases = [
        (ValueError, "is on device (meta|cpu)", lambda: dist.all_reduce(elsewhere)),
        (
            ValueError,
            "tensor 3 of the output list is on device",
            lambda: dist.all_gather([full(0)] * 3 + [elsewhere], full(0)),
        ),
        (
            TypeError,
            "dtype int16 cannot be reduced",
            lambda: dist.all_reduce(full(1, dtype=torch.int16), async_op=True),
        ),
        (
            TypeError,
            "dtype float64, but the input has float32",
            lambda: dist.all_gather_into_tensor(full(0, 20, torch.float64), full(0)),
        ),
        (
            TypeError,
            "OCP encodings|FNUZ encodings",
            lambda: [dist.all_reduce(full(1).to(kind)) for kind in (torch.float8_e4m3fn, torch.float8_e4m3fnuz)],
        ),
        (ValueError, r"shape \(19,\) and the input \(5,\)", lambda: dist.all_gather_into_tensor(full(0, 19), full(0))),
        (ValueError, r"shape \(5,\) and the input \(19,\)", lambda: dist.reduce_scatter_tensor(full(0), full(0, 19))),
        (ValueError, "has 3 tensors, but the group has 4", lambda: dist.all_gather([full(0)] * 3, full(0))),
        (
            ValueError,
            r"\[1, 1, 1, 2\] does not split",
            lambda: dist.all_to_all_single(matrix, matrix, [1] * 4, [1, 1, 1, 2]),
        ),
        (ValueError, r"not contiguous.*strides \(1, 6\)", lambda: dist.all_reduce(matrix.T)),
        (
            ValueError,
            r"not contiguous.*strides \(2,\)",
            lambda: dist.batch_isend_irecv([dist.P2POp(dist.isend, part, 0) for part in (matrix, full(0)[::2])]),
        ),
        (TypeError, "sparse", lambda: dist.all_reduce(matrix.to_sparse())),
        (ValueError, "op is BAND", lambda: dist.all_reduce(full(1, dtype=torch.int32), dist.ReduceOp.BAND)),
        (ValueError, "root is 4", lambda: dist.broadcast(full(1), group_src=4)),
        (ValueError, "any source", lambda: dist.recv(full(1))),
    ]
    for kind, message, call in cases:
        with pytest.raises(kind, match=message):
            call()
        value = full(1)
        dist.all_reduce(value)
        equal(value, 4)


def fails(group, message, call):
    """On a GPU, a failure in queued work comes from a later call."""
    with pytest.raises(RuntimeError, match=message):
        call()
        dist.barrier(group)
    dist.distributed_c10d._abort_process_group(group)
    dist.barrier()


@on_ranks
def test_ranks_that_disagree_get_both_calls():
    group, value = dist.new_group(), full(1, 5 + (dist.get_rank() == 2))
    fails(
        group,
        "count 5.*count 6|count 6.*count 5",
        lambda: dist.all_reduce(value, group=group, async_op=True).get_future().wait(),
    )


@on_ranks
def test_the_timeout_of_a_group():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("TUTTI_TIMEOUT", raising=False)
        group = dist.new_group(timeout=datetime.timedelta(seconds=3))
        dist.barrier(group)
    if dist.get_rank() == 3:
        time.sleep(4)
    fails(group, "waited more than 3 s", lambda: dist.all_reduce(full(1), group=group))


@on_ranks
def test_a_destroyed_group_refuses_calls():
    group = dist.new_group()
    communicator = tutti.distributed.communicator(group)
    assert (communicator.rank, communicator.size) == (dist.get_rank(), 4)
    dist.destroy_process_group(group)
    with pytest.raises(tutti.Error, match="destroyed"):
        group.allreduce([full(1)])
    with pytest.raises(tutti.Error):
        communicator.all_reduce(full(1))


@on_ranks
def test_gloo_takes_the_cpu_tensors_of_a_mixed_group():
    group, bits, value = dist.new_group(backend="cpu:gloo,cuda:tutti"), torch.tensor([1 << dist.get_rank()]), full(1)
    dist.all_reduce(bits, dist.ReduceOp.BOR, group)  # which only Gloo has
    dist.all_reduce(value, group=group)
    equal(bits, 15)
    equal(value, 4)
    dist.destroy_process_group(group)


@on_ranks
def test_ddp_with_a_hook_that_chains_collectives():
    def twice(_, bucket):
        def again(future):
            return dist.all_reduce(future.value()[0].div_(16), async_op=True).get_future().wait()[0]

        return dist.all_reduce(bucket.buffer(), async_op=True).get_future().then(again)

    model = nn.parallel.DistributedDataParallel(shared().new_model(), bucket_cap_mb=0.01, find_unused_parameters=True)
    model.register_comm_hook(None, twice)
    shared().matches_one_process(model)


@on_ranks
def test_dtensor():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

    whole = torch.arange(63.0, device=DEVICE).view(7, 9)
    mesh = init_device_mesh(DEVICE, (2, 2))
    tensor = distribute_tensor(whole, mesh, [Shard(0), Shard(1)])
    for placements in ([Shard(1), Shard(0)], [Replicate(), Shard(1)], [Shard(0), Shard(0)], [Replicate()] * 2):
        tensor = tensor.redistribute(mesh, placements)
        equal(tensor.full_tensor(), whole)
    equal(
        DTensor.from_local(whole, mesh, [Partial()] * 2).redistribute(mesh, [Shard(0), Replicate()]).full_tensor(),
        4 * whole,
    )
    with pytest.raises(TypeError, match="a DTensor, has no memory"):
        dist.all_reduce(tensor)


@pytest.mark.parametrize("schedule", ["ScheduleGPipe", "Schedule1F1B"])
@on_ranks
def test_pipeline(schedule):
    from torch.distributed import pipelining

    def layers():
        torch.manual_seed(0)
        return nn.Sequential(*(nn.Sequential(nn.Linear(64, 64), nn.Tanh()) for _ in range(4))).to(DEVICE)

    rank, whole = dist.get_rank(), layers()
    batch = torch.randn(8 * 1024, 64).to(DEVICE)
    nn.functional.mse_loss(whole(batch), batch).backward()

    own = layers()[rank]
    stage = pipelining.PipelineStage(own, rank, 4, torch.device(DEVICE))
    steps = getattr(pipelining, schedule)(stage, 8, loss_fn=nn.functional.mse_loss)
    steps.step(*([batch] if rank == 0 else []), target=batch if rank == 3 else None)
    torch.testing.assert_close(own[0].weight.grad, whole[rank][0].weight.grad, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("compiler", ["aot_eager", "inductor"])
@on_ranks
def test_compile(compiler):
    import torch.distributed._functional_collectives as functional

    def program(value, group):
        gathered = functional.all_gather_tensor(value, 0, group)
        exchanged = functional.all_to_all_single(gathered, None, None, group)
        part = functional.reduce_scatter_tensor(exchanged, "sum", 0, group)
        dist.all_reduce(part, group=group)
        dist.all_reduce(part)
        return functional.all_reduce(part, "max", group)

    torch.compiler.reset()
    value = full(dist.get_rank())
    equal(program(value, dist.group.WORLD), 96)
    equal(torch.compile(program, backend=compiler, fullgraph=True)(value, dist.group.WORLD), 96)


@on_ranks
def test_the_profiler_names_the_collective():
    with torch.profiler.profile() as profile:
        dist.reduce_scatter_tensor(full(0), full(1, 20))
        dist.barrier()
    named = [event for event in profile.events() if event.name == "tutti:reduce_scatter"]
    ranges = {event.device_type.name: event.time_range for event in named}
    assert set(ranges) == ({"CPU"} if ON_HOST else {"CPU", "CUDA"})
    if not ON_HOST:
        kernels = [event for event in profile.events() if event.device_type.name == "CUDA" and "tutti_" in event.name]
        assert any(ranges["CUDA"].start <= kernel.time_range.start < ranges["CUDA"].end for kernel in kernels)
