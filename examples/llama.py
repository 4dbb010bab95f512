"""A Llama model that decodes tensor-parallel, on a GPU as a graph, with each all-reduce fused with its RMSNorm.

    torchrun --standalone --nproc-per-node 3 llama.py --prompt "The capital of France is"
    torchrun --standalone --nproc-per-node 3 llama.py --perplexity text.txt   # plain, and with 8 and 4 bits
    torchrun --standalone --nproc-per-node 4 llama.py --seeded                # downloads nothing

After decoding, it compares the logits of every step with those of transformers' unsharded model in fp32.
"""

import argparse
import copy
import os
import pathlib
import sys
import time
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

from tutti import ops

LLAMA_1B = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "num_key_value_heads": 8}
TOLERANCES = {"float32": 1e-4, "float16": 2e-2, "bfloat16": 2e-1}
WINDOW = 1024


def keep_share(linear: nn.Linear, dim: int, units: int) -> None:
    """Cuts the outputs (dim 0) or the inputs (dim 1) of `linear` into equal units, and keeps this rank's."""
    share = linear.weight.unflatten(dim, (units, -1)).tensor_split(dist.get_world_size(), dim)[dist.get_rank()]
    linear.weight = nn.Parameter(share.flatten(dim, dim + 1).clone(memory_format=torch.contiguous_format))


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


class Shard:
    """This rank's part of a model, with the keys and values of one sequence of up to `length` tokens."""

    def __init__(self, model: Any, length: int, dtype: torch.dtype, device: torch.device) -> None:
        config = model.config
        self.slots = torch.arange(length, device=device)
        self.cos, self.sin = model.model.rotary_emb(torch.empty(0, dtype=dtype, device=device), self.slots[None])
        model = copy.deepcopy(model)
        for layer in model.model.layers:
            attention, mlp = layer.self_attn, layer.mlp
            for linear in (attention.q_proj, attention.k_proj, attention.v_proj):
                keep_share(linear, 0, config.num_key_value_heads)
            keep_share(attention.o_proj, 1, config.num_key_value_heads)
            keep_share(mlp.gate_proj, 0, config.intermediate_size)
            keep_share(mlp.up_proj, 0, config.intermediate_size)
            keep_share(mlp.down_proj, 1, config.intermediate_size)
        padding = -config.vocab_size % dist.get_world_size()
        model.lm_head.weight = nn.Parameter(F.pad(model.lm_head.weight, (0, 0, 0, padding)))
        keep_share(model.lm_head, 0, config.vocab_size + padding)

        self.model = model.to(device, dtype)
        heads = len(model.model.layers[0].self_attn.k_proj.weight) // config.head_dim
        shape = (config.num_hidden_layers, 2, 1, heads, length, config.head_dim)
        self.caches = torch.zeros(shape, dtype=dtype, device=device)

    def logits(self, ids: Tensor, positions: Tensor, bits: int | None) -> Tensor:
        layers = self.model.model.layers
        norms = [layer.input_layernorm for layer in layers] + [self.model.model.norm]
        rotation = self.cos[:, positions], self.sin[:, positions]
        visible = self.slots <= positions[:, None]

        def attend(attention: Any, x: Tensor, keys: Tensor, values: Tensor) -> Any:
            query, key, value = (
                linear(x).unflatten(-1, (-1, attention.head_dim)).transpose(0, 1)[None]
                for linear in (attention.q_proj, attention.k_proj, attention.v_proj)
            )
            keys.index_copy_(2, positions, rotate(key, *rotation))
            values.index_copy_(2, positions, value)
            heads = F.scaled_dot_product_attention(rotate(query, *rotation), keys, values, visible, enable_gqa=True)
            return attention.o_proj(heads[0].transpose(0, 1).flatten(1))

        def sum_and_norm(part: Tensor, residual: Tensor, norm: Any) -> tuple[Tensor, Tensor]:
            if bits:
                residual = residual + ops.all_reduce(part, bits=bits)
                return norm(residual), residual
            return ops.all_reduce_rms_norm_(part, residual, norm.weight, norm.variance_epsilon)

        residual = self.model.model.embed_tokens(ids)
        x = norms[0](residual)
        for layer, cache, next_norm in zip(layers, self.caches, norms[1:], strict=True):
            x, residual = sum_and_norm(attend(layer.self_attn, x, *cache), residual, layer.post_attention_layernorm)
            x, residual = sum_and_norm(layer.mlp(x), residual, next_norm)
        return ops.all_gather(self.model.lm_head(x), dim=1)[:, : self.model.config.vocab_size].float()


def decode(shard: Shard, prompt: Tensor, bits: int | None) -> tuple[Tensor, Tensor]:
    """Continues `prompt` greedily to the shard's length. Returns all tokens, and the logits of all but the last."""
    length, known = len(shard.slots), len(prompt)
    ids = F.pad(prompt, (0, length - known))
    logits = torch.empty(length - 1, shard.model.config.vocab_size, device=ids.device)

    def advance(positions: Tensor) -> None:
        rows = shard.logits(ids[positions], positions, bits)
        logits[positions] = rows
        ids[positions[-1:] + 1] = rows[-1:].argmax(-1)

    advance(shard.slots[:known])
    position = shard.slots[known : known + 1].clone()
    if ids.is_cuda:
        advance(position)  # loads the kernels
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            advance(position)
    start = time.perf_counter()
    for _ in range(known, length - 1):
        graph.replay() if ids.is_cuda else advance(position)
        position += 1
    steps = int(position) - known  # waits for the device
    report(f"{(time.perf_counter() - start) * 1e3 / steps:.3f} ms a token")
    return ids, logits


def perplexity(shard: Shard, ids: Tensor, bits: int | None) -> float:
    """Predicts each token but the first once, in windows that do not overlap."""
    losses = [
        F.cross_entropy(shard.logits(given, shard.slots[: len(given)], bits), wanted, reduction="none")
        for given, wanted in zip(ids[:-1].split(WINDOW), ids[1:].split(WINDOW), strict=True)
    ]
    return float(torch.cat(losses).mean().exp())


def report(line: str) -> None:
    if dist.get_rank() == 0:
        print(line, flush=True)


def load(arguments: argparse.Namespace, device: torch.device) -> tuple[Any, Any, Tensor]:
    """Returns the whole model, its tokenizer if it has one, and the tokens of the input."""
    text = arguments.perplexity.read_text(encoding="utf-8-sig") if arguments.perplexity else arguments.prompt
    if arguments.seeded:
        torch.manual_seed(0)
        with device:
            model = AutoModelForCausalLM.from_config(LlamaConfig(**LLAMA_1B)).eval()
        return model, None, torch.tensor(list(text.encode()), device=device)
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    return model, tokenizer, torch.tensor(tokenizer.encode(text), device=device)


def main() -> int:
    on_gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a folder or a name on the hub")
    parser.add_argument("--seeded", action="store_true", help="in its place, seeded layers like Llama 3.2 1B's")
    parser.add_argument("--prompt", default="The capital of France is")
    parser.add_argument("--tokens", type=int, default=32, help="how many to decode")
    parser.add_argument("--bits", type=int, choices=[8, 4], help="decode with quantized all-reduces, and no verdict")
    parser.add_argument("--perplexity", type=pathlib.Path, metavar="FILE", help="score this text, and decode nothing")
    parser.add_argument("--dtype", choices=TOLERANCES, default="bfloat16" if on_gpu else "float32")
    arguments = parser.parse_args()
    if arguments.tokens < 2:
        parser.error("--tokens must be 2 or more")

    index = int(os.environ["LOCAL_RANK"]) % max(torch.cuda.device_count(), 1)
    device = torch.device("cuda", index) if on_gpu else torch.device("cpu")
    torch.cuda.set_device(index if on_gpu else -1)
    torch.set_grad_enabled(False)
    dist.init_process_group("tutti")
    whole, tokenizer, ids = load(arguments, device)
    config, dtype = whole.config, getattr(torch, arguments.dtype)
    if config.model_type != "llama" or config.attention_bias or config.mlp_bias:
        parser.error("the model is not a llama without biases")
    if dist.get_world_size() > config.num_key_value_heads:
        parser.error(f"the model has key and value heads for only {config.num_key_value_heads} ranks")
    if len(ids) < (2 if arguments.perplexity else 1):
        parser.error("the text has too few tokens")

    right = True
    if arguments.perplexity:
        shard = Shard(whole, min(WINDOW, len(ids)), dtype, device)
        for name, bits in {"plain": None, "8 bits": 8, "4 bits": 4}.items():
            report(f"perplexity of {len(ids)} tokens, {name}: {perplexity(shard, ids, bits):.3f}")
    else:
        ids, logits = decode(Shard(whole, len(ids) + arguments.tokens, dtype, device), ids, arguments.bits)
        report(tokenizer.decode(ids) if tokenizer else str(ids.tolist()))
        expected = whole.to(device)(ids[None, :-1]).logits[0]
        error = ((logits - expected).norm(dim=-1) / expected.norm(dim=-1)).max().item()
        right = bool(arguments.bits) or error <= TOLERANCES[arguments.dtype]
        report(f"error of the logits {error:.1e}" + ("" if arguments.bits else " ok" if right else " WRONG"))
    dist.destroy_process_group()
    return 0 if right else 1


if __name__ == "__main__":
    sys.exit(main())
