"""transformers' BERT, with its attention heads and feed-forward columns split over the ranks.

    torchrun --standalone --nproc-per-node 4 bert.py             # BERT-Large on seeded weights
    torchrun --standalone --nproc-per-node 4 bert.py --vs nccl   # and beside torch.distributed's all-reduce
    torchrun --standalone --nproc-per-node 2 bert.py --model google-bert/bert-base-uncased

It compares the hidden states with those of the unsharded model in fp32, and times a pass, on a GPU as a graph.
"""

import argparse
import copy
import functools
import json
import os
import pathlib
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import BertConfig, BertModel, logging

from tutti import ops

LARGE = {"hidden_size": 1024, "num_hidden_layers": 24, "num_attention_heads": 16, "intermediate_size": 4096}
TOLERANCES = {"float32": 1e-4, "float16": 1e-2, "bfloat16": 1e-1}


def keep_share(linear: nn.Linear, dim: int) -> None:
    """Leaves `linear` with this rank's share of its outputs (dim 0) or of its inputs (dim 1)."""
    ranks, rank = dist.get_world_size(), dist.get_rank()
    linear.weight.data = linear.weight.tensor_split(ranks, dim)[rank].clone(memory_format=torch.contiguous_format)
    if dim == 0:
        linear.bias.data = linear.bias.tensor_split(ranks)[rank].clone()


def shard(model: Any, finish: Callable[[Any, Tensor, Tensor], Tensor]) -> Any:
    """Each half of a layer ends in `finish`, which sums the ranks' parts."""
    for layer in model.encoder.layer:
        attention = layer.attention.self
        for linear in (attention.query, attention.key, attention.value, layer.intermediate.dense):
            keep_share(linear, 0)
        for output in (layer.attention.output, layer.output):
            keep_share(output.dense, 1)
            output.forward = functools.partial(finish, output)
    return model


def finish_fused(output: Any, x: Tensor, residual: Tensor) -> Tensor:
    dense, norm = output.dense, output.LayerNorm
    return ops.linear_all_reduce_layer_norm(x, dense.weight, dense.bias, residual, norm.weight, norm.bias, norm.eps)


def finish_unfused(group: dist.ProcessGroup, output: Any, x: Tensor, residual: Tensor) -> Tensor:
    dense, norm = output.dense, output.LayerNorm
    y = F.linear(x, dense.weight, dense.bias if group.rank() == 0 else None)
    dist.all_reduce(y, group=group)
    return F.layer_norm(y.add_(residual), y.shape[-1:], norm.weight, norm.bias, norm.eps)


def new_group(backend: str, nccl_blocks: int | None) -> Any:
    options = None
    if backend == "nccl" and nccl_blocks:
        options = dist.ProcessGroupNCCL.Options()
        options.config.max_ctas = nccl_blocks
    return dist.new_group(backend=backend, pg_options=options)


def load(name: str | None) -> Any:
    if name:
        logging.set_verbosity_error()  # it lists the weights of heads that are not used
        return BertModel.from_pretrained(name, add_pooling_layer=False, dtype=torch.float32)
    torch.manual_seed(0)
    model = BertModel(BertConfig(**LARGE), add_pooling_layer=False).eval()
    for parameter in model.parameters():  # or all biases would be 0, and a lost one would not show
        parameter.add_(torch.randn_like(parameter), alpha=0.01)
    return model


def make_pass(model: Any, ids: Tensor) -> Callable[[], Tensor]:
    """Returns a function that computes the hidden states, and waits for them."""

    def forward() -> Any:
        # In a capture, model(ids) would make an attention mask, which rules out the fastest attention kernels.
        return model.encoder(model.embeddings(ids)).last_hidden_state

    states: Tensor = forward()  # outside a capture, so that Tutti can autotune
    if not ids.is_cuda:
        return forward
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        states = forward()

    def replay() -> Tensor:
        graph.replay()
        torch.cuda.synchronize()
        return states

    return replay


def milliseconds(run: Callable[[], Tensor], device: torch.device) -> float:
    """The time of one pass on the slowest rank."""
    run()  # the ranks leave it together
    start = time.perf_counter()
    run()
    elapsed = torch.tensor((time.perf_counter() - start) * 1e3, device=device)
    dist.all_reduce(elapsed, dist.ReduceOp.MAX)
    return float(elapsed)


def compare(whole: Any, models: dict[str, Any], ids: Tensor, iterations: int, tolerance: float) -> dict[str, Any]:
    """Prints each model's error and median time. Returns the times of the first two, and the largest error."""
    expected = whole(ids).last_hidden_state
    passes = {name: make_pass(model, ids) for name, model in models.items()}
    rounds = [[milliseconds(run, ids.device) for run in passes.values()] for _ in range(iterations)]
    times = [statistics.median(column) for column in zip(*rounds, strict=True)]
    errors = [((run() - expected).norm(dim=-1) / expected.norm(dim=-1)).max().item() for run in passes.values()]
    for name, median, error in zip(passes, times, errors, strict=True):
        if dist.get_rank() == 0:
            verdict = "ok" if error <= tolerance else "WRONG"
            timing = f"{median:9.3f} ms, ratio {median / times[0]:.2f}"
            print(f"batch {len(ids):3}, {name:9} {timing}, error {error:.1e} {verdict}", flush=True)
    row = {"batch": len(ids), "error": max(errors), "right": all(error <= tolerance for error in errors)}
    return row | dict(zip(("tutti_ms", "peer_ms"), times, strict=False))


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> int:
    on_gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", help="a folder or a name on the hub (default: BERT-Large on seeded weights)")
    parser.add_argument("--batch", type=positive, nargs="+", default=[1], help="each is run")
    parser.add_argument("--sequence", type=positive, default=384)
    parser.add_argument("--dtype", choices=TOLERANCES, default="float16" if on_gpu else "float32")
    parser.add_argument("--iterations", type=positive, default=20 if on_gpu else 1)
    parser.add_argument("--vs", nargs="+", default=[], metavar="BACKEND", help="also run unfused on these")
    parser.add_argument("--nccl-blocks", type=positive, help="NCCL's maxCTAs, which ranks on one GPU must limit")
    parser.add_argument("--json", type=pathlib.Path, metavar="FILE", help="with one --vs, also write the results here")
    arguments = parser.parse_args()
    if arguments.json and len(arguments.vs) != 1:
        parser.error("--json needs one back end after --vs")

    device = torch.device("cpu")
    if on_gpu:
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        torch.cuda.set_device(device)
    torch.set_grad_enabled(False)
    dist.init_process_group("tutti")
    with device:
        whole = load(arguments.model)
    if whole.config.num_attention_heads % dist.get_world_size() != 0:
        parser.error(f"{dist.get_world_size()} ranks do not divide {whole.config.num_attention_heads} heads")
    if arguments.sequence > whole.config.max_position_embeddings:
        parser.error(f"the model takes at most {whole.config.max_position_embeddings} tokens")

    finishes = {"fused": finish_fused} | {
        backend: functools.partial(finish_unfused, new_group(backend, arguments.nccl_blocks))
        for backend in arguments.vs
    }
    dtype = getattr(torch, arguments.dtype)
    models = {name: shard(copy.deepcopy(whole).to(dtype), finish) for name, finish in finishes.items()}
    rows = []
    for batch in arguments.batch:
        ids = torch.randint(whole.config.vocab_size, (batch, arguments.sequence), generator=torch.manual_seed(batch))
        rows.append(compare(whole, models, ids.to(device), arguments.iterations, TOLERANCES[arguments.dtype]))
    if arguments.json and dist.get_rank() == 0:
        name = torch.cuda.get_device_name() if on_gpu else "CPU"
        setup = {"device": name, "ranks": dist.get_world_size(), "peer": arguments.vs[0], "type": arguments.dtype}
        arguments.json.write_text(json.dumps({"format": "tutti-model", "version": 1, **setup, "rows": rows}))
    dist.destroy_process_group()
    return 0 if all(row["right"] for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
