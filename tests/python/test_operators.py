"""The operators of tutti.ops."""

import weakref

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from rank_data import DEVICE, RANK, RANKS, data, parts, patching, same
from rank_pool import ON_HOST, RankPool, needs_gpu
from torch.testing import assert_close

import tutti
from tutti import ops
from tutti.ops import _api, _overlaps

on_ranks = RankPool("rank_data", 2)


def teardown_module():
    on_ranks.stop()


@on_ranks
def test_plain_collectives():
    x = parts(2 * RANKS, 3, 5)
    own = x[RANK].clone()
    same(ops.all_reduce(own), x.sum(0))
    same(ops.reduce_scatter(own), x.sum(0).chunk(RANKS)[RANK])
    for dim in (0, 1, -1):
        same(ops.all_gather(own, dim), torch.cat(list(x), dim))
    same(own, x[RANK])
    assert ops.all_reduce_(own) is own
    same(own, x.sum(0))


@on_ranks
def test_coalesced_sums():
    inputs = [parts(7), parts(3, 300, dtype=torch.bfloat16), parts(0), parts(5, dtype=torch.int64)]
    tensors = [x[RANK].clone() for x in inputs]
    ops.all_reduce_coalesced_(tensors)
    same(tensors, [x.sum(0) for x in inputs])


@pytest.mark.parametrize(("bits", "levels"), [(8, 127), (4, 7)])
@on_ranks
def test_quantized_sums_keep_their_bound(bits, levels):
    x = torch.randn(RANKS, 64, 32, generator=torch.Generator().manual_seed(0)).to(DEVICE)
    out = ops.all_reduce(x[RANK], bits=bits)
    bound = 1.03 * x.abs().amax(-1, keepdim=True).sum(0) / levels
    assert 0.1 < ((out - x.sum(0)).abs() / bound).max() <= 1
    same(ops.all_reduce_(x[RANK].clone(), bits=bits), out)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@on_ranks
def test_layer_norm(dtype):
    x, residual = parts(2, 3, 64, dtype=dtype), data(2, 3, 64, seed=1, dtype=dtype)
    bias, weight, shift = data(3, 64, seed=2, dtype=dtype)
    out = ops.all_reduce_layer_norm_(x[RANK].clone(), residual, weight, shift, 0.5, bias=bias)
    assert_close(out, F.layer_norm(x.sum(0) + bias + residual, [64], weight, shift, 0.5))
    assert_close(ops.all_reduce_layer_norm_(x[RANK].clone(), None, weight), F.layer_norm(x.sum(0), [64], weight))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@on_ranks
def test_rms_norm(dtype):
    x, residual = parts(2, 3, 64, dtype=dtype), data(2, 3, 64, seed=1, dtype=dtype)
    bias, weight = data(2, 64, seed=2, dtype=dtype)
    total = x.sum(0) + bias + residual
    out, new_residual = ops.all_reduce_rms_norm_(x[RANK].clone(), residual, weight, 0.5, bias=bias, weight_offset=1)
    same(new_residual, total)
    assert_close(out, F.rms_norm(total.float(), [64], weight.float() + 1, 0.5).to(dtype))
    same(ops.all_reduce_rms_norm_(x[RANK].clone(), None, weight)[1], x.sum(0))


@pytest.mark.parametrize("static", [False, True])
@on_ranks
def test_rms_norm_in_fp8(static):
    x, residual, weight = parts(3, 64), data(3, 64, seed=1), data(64, seed=2)
    given = torch.tensor([0.25], device=DEVICE) if static else None
    out, scale, new_residual = ops.all_reduce_rms_norm_fp8_(x[RANK].clone(), residual, weight, scale=given)
    expected = F.rms_norm(x.sum(0) + residual, [64], weight, 1e-6)
    same(new_residual, x.sum(0) + residual)
    assert_close(scale, given if static else expected.abs().amax(-1, keepdim=True) / torch.finfo(out.dtype).max)
    assert_close(out.float() * scale, expected, rtol=1 / 16, atol=1e-3)


@pytest.mark.parametrize(("rows", "chunks"), [(0, 3), (6, None), (150, None), (6, 1), (50, 3)])
@on_ranks
def test_linear_layers(rows, chunks):
    x, weight = parts(RANKS, rows, 24), parts(32, 24, seed=1)
    total = (x @ weight[:, None].mT).sum(0)
    bias, scale, shift = data(3, 32, seed=2)
    residual = data(*total.shape, seed=3)
    for _ in range(2):  # the first call autotunes
        own = x[RANK], weight[RANK]
        same(ops.linear_all_reduce(*own, chunks=chunks), total)
        same(ops.linear_reduce_scatter(*own, chunks=chunks), total[RANK : RANK + 1])
        same(ops.all_gather_linear(*own, chunks=chunks), x.flatten(0, 1) @ weight[RANK].T)
        out = ops.linear_all_reduce_layer_norm(*own, bias, residual, scale, shift, chunks=chunks)
        assert_close(out, F.layer_norm(total + bias + residual, [32], scale, shift))


@on_ranks
@patching
def test_chunks_cut_the_gemm_until_too_many_shapes_have_been_seen(monkeypatch):
    group = tutti.distributed.communicator().split(0)
    monkeypatch.setattr(_overlaps, "MAX_TUNED_SHAPES", 1)
    rows, mm = [], torch.mm
    monkeypatch.setattr(torch, "mm", lambda x, *rest, **out: (rows.append(len(x)), mm(x, *rest, **out)))
    for total, expected in ((64, [16] * 4), (32, [32]), (64, [16] * 4)):
        ops.linear_all_reduce(data(total, 8), data(8, 8), chunks=4, group=group)
        assert rows[-len(expected) :] == expected
    group.close()


@on_ranks
@patching
def test_an_exception_in_the_gemm_reaches_the_caller(monkeypatch):
    group = tutti.distributed.communicator().split(RANK)
    monkeypatch.setattr(torch, "mm", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        ops.linear_all_reduce(data(64, 8), data(8, 8), chunks=2, group=group)
    group.abort()


@on_ranks
def test_groups_of_any_kind():
    x = parts(5)
    gloo, communicator = dist.new_group(backend="gloo"), tutti.distributed.communicator()
    compiled = torch.compile(lambda x, group: ops.all_reduce(x, group=group), backend="aot_eager", fullgraph=True)
    alone = communicator.split(RANK)
    for run in (compiled, lambda x, group: ops.all_reduce(x, group=group)):
        for group in (gloo, communicator, dist.group.WORLD):
            same(run(x[RANK], group), x.sum(0))
        same(run(x[RANK], alone), x[RANK])
    dist.destroy_process_group(gloo)
    with pytest.raises(RuntimeError, match="process group"):
        ops.all_reduce(x[RANK], group=gloo)
    with pytest.raises(TypeError, match="group is -100"):
        ops.all_reduce(x[RANK], group=dist.GroupMember.NON_GROUP_MEMBER)


@on_ranks
@patching
def test_registered_memory_lives_as_long_as_its_views(monkeypatch):
    freed, free = [], _api.mem_free
    monkeypatch.setattr(_api, "mem_free", lambda address: (freed.append(address.value), free(address)))
    x = parts(1024, 1024, dtype=torch.bfloat16)
    tensor = ops.registered_empty((1024, 1024), torch.bfloat16)
    assert (tensor.device, tensor.is_contiguous()) == (DEVICE, True)
    address, view = tensor.data_ptr(), ops.all_reduce_(tensor.copy_(x[RANK]))[3]
    del tensor
    assert not freed
    same(view, x.sum(0)[3])
    del view
    assert freed == [address]
    assert ops.registered_empty((0, 3)).shape == (0, 3)


def layers(x, total):
    for _ in range(3):
        total += ops.all_reduce(x + total)


@on_ranks
def test_a_batch_follows_its_tensors():
    batch = ops.Batch(layers)
    bystanders = []
    for call in range(16):
        x = parts(5 + call % 2, seed=call)
        total, expected = torch.zeros_like(x[0]), torch.zeros_like(x[0])
        bystanders += [torch.full_like(total, 7) for _ in range(4)]  # they would get the body's temporaries
        batch(x[RANK].clone(), total)
        for _ in range(3):
            expected += (x + expected).sum(0)
        same(total, expected)
    assert all(tensor.eq(7).all() for tensor in bystanders)
    dropped = weakref.ref(batch)
    del batch
    assert dropped() is None


def everything(x, residual, weight, row, registered):
    """Calls each operator. `x` has a multiple of RANKS rows."""
    total, small = torch.zeros_like(x), [x[0] + 1, row + 1]
    BATCH(x, total)
    ops.all_reduce_coalesced_(small)
    fp8, *rest = ops.all_reduce_rms_norm_fp8_(x + 0, residual, row)
    return [
        total,
        *small,
        fp8.view(torch.uint8),
        *rest,
        ops.all_reduce(x, bits=8),
        ops.all_reduce_(registered.copy_(row)) + 0,
        ops.all_gather(x, 1),
        ops.reduce_scatter(x),
        ops.all_reduce_layer_norm_(x + 0, residual, row),
        *ops.all_reduce_rms_norm_(x + 0, residual, row),
        ops.linear_all_reduce(x, weight, chunks=2),
        ops.linear_all_reduce_layer_norm(x, weight, row, residual, row, chunks=2),
        ops.linear_reduce_scatter(x, weight, chunks=2),
        ops.all_gather_linear(x, weight, chunks=2),
    ]


BATCH = ops.Batch(layers)


def inputs(rows=4, seed=0):
    x, residual = parts(rows * RANKS, 32, seed=seed)[RANK].clone(), data(rows * RANKS, 32, seed=seed + 1)
    return x, residual, parts(32, 32, seed=2)[RANK].clone(), data(32, seed=3)


@on_ranks
def test_compiling_with_dynamic_shapes_changes_no_bit():
    registered = ops.registered_empty(32)
    compiled = torch.compile(everything, backend="aot_eager" if ON_HOST else "inductor", fullgraph=True, dynamic=True)
    for rows in (4, 6):
        same(compiled(*inputs(rows), registered), everything(*inputs(rows), registered))


@needs_gpu
@on_ranks
def test_replaying_a_graph_changes_no_bit():
    registered = ops.registered_empty(32)
    static = inputs()
    everything(*static, registered)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = everything(*static, registered)
        untuned = ops.linear_all_reduce(static[0], static[2], chunks=5)
    for seed in (4, 5):
        torch._foreach_copy_(static, inputs(seed=seed))
        graph.replay()
        same(outputs, everything(*static, registered))
        same(untuned, ops.linear_all_reduce(static[0], static[2], chunks=1))


@needs_gpu
@on_ranks
def test_the_compilers_own_graphs_change_no_bit():
    registered = ops.registered_empty(32)
    torch._dynamo.reset()
    torch._dynamo.mark_static_address(registered)
    torch._dynamo.utils.counters.clear()
    compiled = torch.compile(everything, mode="reduce-overhead", fullgraph=True)
    for seed in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        same(compiled(*inputs(seed=seed), registered), everything(*inputs(seed=seed), registered))
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]


@on_ranks
def test_the_compiler_keeps_unused_collectives_and_their_order():
    def calls(a, b, c, d):
        ops.all_reduce(a)
        ops.all_reduce_(b)
        ops.all_reduce_(torch.empty_like(c))
        first = ops.all_reduce(d)
        return ops.all_reduce(d), first

    tensors = [parts(size)[RANK].clone() for size in (1000, 10, 100, 1)]
    # Any other sequence on the compiled rank is a mismatch.
    results = (torch.compile(calls, fullgraph=True) if RANK == 0 else calls)(*tensors)
    same([tensors[1], *results], [parts(size).sum(0) for size in (10, 1, 1)])


@on_ranks
def test_no_gradient_is_silently_wrong():
    out = ops.linear_all_reduce(data(4, 8), data(8, 8).requires_grad_())
    with pytest.raises(RuntimeError, match="no autograd formula"):
        out.sum().backward()


X, ROW, WEIGHT = data(2 * RANKS + 1, 32), data(32), data(16, 32)
MISTAKES = {
    "input is not contiguous.*strides": lambda: ops.all_reduce(X.T, bits=8),
    "not contiguous.*strides": lambda: ops.all_reduce_(X[:, ::2]),
    "input has dtype torch.int32": lambda: ops.all_reduce(X.int(), bits=8),
    "bits is 5": lambda: ops.all_reduce(X, bits=5),
    "dtype int16": lambda: ops.all_reduce_coalesced_([X.clone(), X.short()]),
    "ranks cannot share": lambda: ops.reduce_scatter(X),
    r"dim is 2, but input has shape": lambda: ops.all_gather(X, 2),
    "input has dtype torch.float64": lambda: ops.all_reduce_rms_norm_(X.double(), None, ROW.double()),
    "weight has dtype torch.float16": lambda: ops.all_reduce_rms_norm_(X, None, ROW.half()),
    r"weight has shape \(16,\)": lambda: ops.all_reduce_rms_norm_(X, None, ROW[:16]),
    r"residual has shape \(32,\)": lambda: ops.all_reduce_rms_norm_(X, ROW, ROW),
    "residual is not contiguous": lambda: ops.all_reduce_layer_norm_(X, ROW.expand_as(X), ROW),
    "shift is not aligned": lambda: ops.all_reduce_layer_norm_(X, None, ROW, data(33)[1:]),
    "has no columns": lambda: ops.all_reduce_layer_norm_(data(), None, ROW),
    r"scale has shape \(32,\)": lambda: ops.all_reduce_rms_norm_fp8_(X, None, ROW, scale=ROW),
    "scale has dtype": lambda: ops.all_reduce_rms_norm_fp8_(X, None, ROW, scale=data(dtype=torch.float64)),
    r"weight has shape \(32, 16\)": lambda: ops.linear_all_reduce(X, WEIGHT.T),
    "weight has dtype torch.float64": lambda: ops.all_gather_linear(X, WEIGHT.double()),
    r"bias has shape \(32,\)": lambda: ops.linear_all_reduce_layer_norm(X, WEIGHT, ROW, None, ROW[:16]),
    "needs 2 or more dimensions": lambda: ops.linear_reduce_scatter(ROW, WEIGHT),
    "chunks is 0": lambda: ops.linear_all_reduce(X, WEIGHT, chunks=0),
    "weight is on device meta": lambda: ops.linear_all_reduce(X, WEIGHT.to("meta")),
    "residual is on device meta": lambda: ops.all_reduce_layer_norm_(X, X.to("meta"), ROW),
    "argument 1 is on device meta": lambda: BATCH(X, X.to("meta")),
    "argument 0 is a int": lambda: BATCH(1),
    "return None": lambda: ops.Batch(lambda x: x + 1)(X),
}


@pytest.mark.parametrize("message", MISTAKES)
@on_ranks
def test_a_mistake_is_named_and_stops_nothing(message):
    with pytest.raises((TypeError, ValueError), match=message):
        MISTAKES[message]()
    same(ops.all_reduce(ROW), ROW * RANKS)


@needs_gpu
@on_ranks
def test_a_tensor_on_the_cpu_is_refused():
    with pytest.raises(ValueError, match="input is on device cpu"):
        ops.all_reduce(X.cpu())
    with pytest.raises(ValueError, match="weight is on device cpu"):
        ops.all_reduce_rms_norm_(X, None, ROW.cpu())
