"""Times a step of tensor-parallel decoding on Tutti, on another back end, and with no collectives at all:

    torchrun --standalone --nproc-per-node 4 perf/torch_decode.py

The model is a Llama on seeded weights. A step makes two all-reduces for each layer and one all-gather. On a GPU the
model has the size of Llama 3.2 1B, and a step is a graph.

The three ways take turns on the same weights. A time is the
median over the trials of the slowest rank's mean. Both libraries' logits are checked against the unsharded model.
"""

import argparse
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
from torch import Tensor

import tutti.distributed

HEADS, KEY_HEADS = 32, 8
VOCABULARY = 32_000
LENGTH = 128  # of the key and value caches, and so the most steps in a trial
CHECKED_STEPS = 4
TOLERANCES = {torch.float32: 1e-4, torch.bfloat16: 1e-1}


def current_device() -> torch.device:
    return torch.device("cpu") if tutti.backend() == "host" else torch.device("cuda", torch.cuda.current_device())


class Decoder:
    """Part `rank` of `ranks` of the model, with the state of `batch` sequences."""

    def __init__(self, options: argparse.Namespace, batch: int, rank: int, ranks: int, dtype: torch.dtype) -> None:
        width, self.head_width = options.width, options.width // HEADS
        self.query_heads, self.key_heads = HEADS // ranks, KEY_HEADS // ranks
        generator = torch.Generator(current_device()).manual_seed(0)

        def weight(outputs: int, inputs: int, dim: int = 0) -> Tensor:
            """Every part draws the whole matrix, so that all agree. bfloat16 holds its values exactly."""
            whole = (torch.randn(outputs, inputs, generator=generator) * inputs**-0.5).bfloat16()
            return whole.tensor_split(ranks, dim)[rank].to(dtype).clone(memory_format=torch.contiguous_format)

        self.embedding = torch.randn(VOCABULARY, width, generator=generator).bfloat16().to(dtype)
        self.head = weight(VOCABULARY, width)
        self.layers = [
            (
                torch.cat([weight(heads * self.head_width, width) for heads in (HEADS, KEY_HEADS, KEY_HEADS)]),
                weight(width, width, dim=1),
                torch.cat([weight(4 * width, width), weight(4 * width, width)]),
                weight(width, 4 * width, dim=1),
            )
            for _ in range(options.layers)
        ]
        self.slots = torch.arange(LENGTH)
        angles = self.slots[:, None] * 10_000 ** -(torch.arange(0, self.head_width, 2) / self.head_width)
        self.cos = torch.cat([angles.cos(), angles.cos()], 1).to(dtype)
        self.sin = torch.cat([-angles.sin(), angles.sin()], 1).to(dtype)
        self.caches = torch.zeros(options.layers, 2, batch, self.key_heads, LENGTH, self.head_width, dtype=dtype)
        self.tokens, self.position = torch.arange(batch), torch.zeros(1, dtype=torch.long)
        self.gathered = torch.zeros(ranks, batch, VOCABULARY // ranks, dtype=dtype)

    def restart(self) -> None:
        self.tokens.copy_(torch.arange(len(self.tokens)) % VOCABULARY)
        self.position.zero_()

    def logits(self) -> Tensor:
        return self.gathered.transpose(0, 1).flatten(1)

    def step(self, group: Any) -> None:
        """Decodes one token of each sequence, greedily. With None for `group`, it leaves out the collectives."""

        def summed(part: Tensor) -> Tensor:
            if group is not None:
                dist.all_reduce(part, group=group)
            return part

        def normed(x: Tensor) -> Tensor:
            return F.rms_norm(x, x.shape[-1:], eps=1e-5)

        x = self.embedding[self.tokens]
        cos, sin = self.cos[self.position], self.sin[self.position]
        mask = torch.where(self.slots <= self.position, 0.0, -torch.inf).to(x.dtype)
        for (qkv, output, gate_up, down), (keys, values) in zip(self.layers, self.caches, strict=True):
            heads = F.linear(normed(x), qkv).unflatten(1, (-1, self.head_width))
            rotated, value = heads.split([self.query_heads + self.key_heads, self.key_heads], 1)
            rotated = torch.addcmul(rotated * cos, rotated.roll(self.head_width // 2, -1), sin)
            query, key = rotated.split([self.query_heads, self.key_heads], 1)
            keys.index_copy_(2, self.position, key[:, :, None])
            values.index_copy_(2, self.position, value[:, :, None])
            scores = torch.add(mask, query.unflatten(1, (self.key_heads, -1)) @ keys.mT, alpha=self.head_width**-0.5)
            x = x + summed(F.linear((scores.softmax(-1) @ values).flatten(1), output))
            gate, up = F.linear(normed(x), gate_up).chunk(2, -1)
            x = x + summed(F.linear(F.silu(gate) * up, down))
        logits = F.linear(normed(x), self.head)
        if group is not None:
            dist.all_gather_into_tensor(self.gathered.flatten(0, 1), logits, group)
        else:
            self.gathered[0].copy_(logits)
        self.tokens.copy_(self.logits().argmax(-1))
        self.position.add_(1)


def make_step(model: Decoder, group: Any) -> Callable[[], None]:
    step = functools.partial(model.step, group)
    model.restart()
    step()  # connects the group and loads the kernels
    if not model.tokens.is_cuda:
        return step
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return lambda: graph.replay()


def largest_on_any_rank(value: float) -> float:
    """It also waits for all ranks and their devices."""
    tensor = torch.tensor(value, device=current_device())
    dist.all_reduce(tensor, dist.ReduceOp.MAX)
    return float(tensor)


def error_of(model: Decoder, step: Callable[[], None], whole: Decoder) -> float:
    """The largest relative error of a sequence's logits, with both models given the same tokens."""
    model.restart()
    whole.restart()
    errors = []
    for _ in range(CHECKED_STEPS):
        whole.tokens.copy_(model.tokens)
        step()
        whole.step(None)
        errors.append((model.logits() - whole.logits()).norm(dim=-1) / whole.logits().norm(dim=-1))
    return largest_on_any_rank(torch.cat(errors).nan_to_num(torch.inf).max().item())


def milliseconds(model: Decoder, step: Callable[[], None], steps: int) -> float:
    model.restart()
    largest_on_any_rank(0.0)  # the ranks start together
    start = time.perf_counter()
    for _ in range(steps):
        step()
    done = int(model.position)  # waits for the device
    return largest_on_any_rank((time.perf_counter() - start) * 1e3 / done)


def compare(options: argparse.Namespace, batch: int, peer: Any, dtype: torch.dtype) -> dict[str, Any]:
    """A row of the report."""
    with current_device():
        model = Decoder(options, batch, dist.get_rank(), dist.get_world_size(), dtype)
        whole = Decoder(options, batch, 0, 1, torch.float32)
    steps = [make_step(model, group) for group in (dist.group.WORLD, peer, None)]
    error = max(error_of(model, step, whole) for step in steps[:2])
    _warm_up, *trials = (
        [milliseconds(model, step, options.steps) for step in steps] for _ in range(options.trials + 1)
    )
    medians = map(statistics.median, zip(*trials, strict=True))
    times = dict(zip(("tutti_ms", "peer_ms", "no_collectives_ms"), medians, strict=True))
    return {"batch": batch, **times, "error": error, "right": error <= TOLERANCES[dtype]}


def format_row(row: dict[str, Any]) -> str:
    ours, theirs, alone = row["tutti_ms"], row["peer_ms"], row["no_collectives_ms"]
    added = f"{(theirs - alone) / (ours - alone):.2f}" if min(ours, theirs) > alone else "-"
    verdict = "ok" if row["right"] else "WRONG"
    return f"{row['batch']:>6}{ours:>10.3f}{theirs:>10.3f}{alone:>10.3f}{added:>13}{row['error']:>10.1e} {verdict}"


def parse(on_gpu: bool) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--batch", type=int, nargs="+", default=[1, 64], help="each is run")
    add("--width", type=int, default=2048 if on_gpu else 512, help=f"of the hidden states; a multiple of {2 * HEADS}")
    add("--layers", type=int, default=16)
    add("--steps", type=int, default=60 if on_gpu else 8, help=f"in a trial; at most {LENGTH}")
    add("--trials", type=int, default=7)
    add("--vs", default="nccl" if on_gpu else "gloo", metavar="BACKEND", help="default: nccl, and gloo on CPUs")
    add("--nccl-blocks", type=int, help="NCCL's maxCTAs, which ranks on one GPU must limit")
    add("--json", type=pathlib.Path, metavar="FILE", help="also write the results to this file")
    options = parser.parse_args()
    if min(*options.batch, options.width, options.layers, options.steps, options.trials) < 1:
        parser.error("all numbers must be 1 or more")
    if options.width % (2 * HEADS) != 0 or options.steps > LENGTH:
        parser.error(f"--width must be a multiple of {2 * HEADS}, and --steps at most {LENGTH}")
    if KEY_HEADS % int(os.environ.get("WORLD_SIZE", KEY_HEADS + 1)) != 0:
        parser.error("run it under torchrun, on 1, 2, 4 or 8 ranks")
    return options


def main() -> int:
    on_gpu = tutti.backend() != "host"
    options = parse(on_gpu)
    if on_gpu:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    torch.set_grad_enabled(False)
    dist.init_process_group("tutti")
    peer_options = None
    if options.vs == "nccl" and options.nccl_blocks:
        peer_options = dist.ProcessGroupNCCL.Options()
        peer_options.config.max_ctas = options.nccl_blocks
    peer = dist.new_group(backend=options.vs, pg_options=peer_options)

    dtype = torch.bfloat16 if on_gpu else torch.float32
    rows = [compare(options, batch, peer, dtype) for batch in options.batch]
    if dist.get_rank() == 0:
        device, ranks = torch.cuda.get_device_name() if on_gpu else "CPU", dist.get_world_size()
        print(f"Milliseconds a step on {ranks} ranks of {device}. The ratio is of the times that the collectives add.")
        print(f"{'batch':>6}{'tutti':>10}{options.vs:>10}{'none':>10}{'ratio':>13}{'error':>10}")
        print(*map(format_row, rows), sep="\n", flush=True)
        if options.json:
            setup = {"device": device, "ranks": ranks, "peer": options.vs, "type": str(dtype).removeprefix("torch.")}
            options.json.write_text(json.dumps({"format": "tutti-model", "version": 1, **setup, "rows": rows}))
    dist.destroy_process_group()
    return 0 if all(row["right"] for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
