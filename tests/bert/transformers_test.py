"""tutti-bert against Hugging Face transformers in fp32, on a padded batch:

    transformers_test.py build/bin/tutti-bert --model google-bert/bert-base-uncased
    transformers_test.py build/bin/tutti-bert --datatype half --ranks 1 --time

It fails if any token's hidden state is further from transformers' than the type allows, relative to its length.
"""

import argparse
import itertools
import pathlib
import re
import statistics
import subprocess
import sys
import tempfile
import time

import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file
from transformers import BertModel, logging

TOLERANCES = {"float": 1e-4, "half": 1e-2, "bfloat16": 1e-1}
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--mca", "btl", "self,vader"]


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program")
    parser.add_argument("--model", help="a folder or a name on the hub (default: BERT-Large on seeded weights)")
    parser.add_argument("--datatype", choices=TOLERANCES, default="float")
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2, 4])
    parser.add_argument("--overlap", nargs="+", default=["off", "chunks", "halves"], help="each is run on all ranks")
    parser.add_argument("--sequence", type=int, default=384)
    parser.add_argument("--time", action="store_true", help="also print both latencies on one rank, at batch 1 and 32")
    return parser.parse_args()


def run(arguments, ranks, *flags):
    launcher = [*MPIRUN, "-np", ranks] if ranks > 1 else []
    model = ["--model", arguments.model] if arguments.model else []
    command = [*launcher, arguments.program, *model, "-d", arguments.datatype, *flags]
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


def padded_batch(config, length):
    """A full sequence, and one that is padded."""
    ids = torch.randint(config.vocab_size, (2, length), generator=torch.Generator().manual_seed(0))
    positions = torch.arange(length).repeat(2, 1)
    mask = (positions < torch.tensor([[length], [length // 3 + 1]])).long()
    return {"input_ids": ids * mask, "attention_mask": mask, "token_type_ids": (positions > length // 4).long()}


def compare_states(arguments, model, scratch):
    batch = padded_batch(model.config, arguments.sequence)
    save_file(batch, scratch / "input")
    expected = model(**{name: tensor.to(DEVICE) for name, tensor in batch.items()}).last_hidden_state.cpu()
    right = True
    for ranks, overlap in itertools.product(arguments.ranks, arguments.overlap):
        files = ["--input", scratch / "input", "--output", scratch / "output"]
        run(arguments, ranks, "-n", 0, "--overlap", overlap, *files)
        actual = load_file(scratch / "output")["last_hidden_state"]
        error = ((actual - expected).norm(dim=-1) / expected.norm(dim=-1)).max().item()
        within = error <= TOLERANCES[arguments.datatype]
        verdict = "ok" if within else "WRONG"
        print(f"ranks {ranks}, overlap {overlap}, {arguments.datatype}: relative error {error:.1e}, {verdict}")
        right &= within
    return right


def milliseconds_of(model, ids):
    start = time.perf_counter()
    model(ids).last_hidden_state[0, 0, 0].item()  # waits for the device
    return (time.perf_counter() - start) * 1e3


def compare_times(arguments, model):
    model.to(getattr(torch, arguments.datatype))
    for batch in (1, 32):
        ids = torch.randint(model.config.vocab_size, (batch, arguments.sequence), device=DEVICE)
        theirs = statistics.median([milliseconds_of(model, ids) for _ in range(25)][5:])
        report = run(arguments, 1, "--batch", batch, "--sequence", arguments.sequence)
        ours = float(re.search(r"^latency +(\S+)", report, re.MULTILINE)[1])
        print(f"\n{report}transformers {theirs:21.3f} ms  {theirs / ours:.2f} times as long")


@torch.no_grad()
def main():
    arguments = parse_arguments()
    logging.set_verbosity_error()  # it lists the weights of heads that are not used
    if arguments.model and not pathlib.Path(arguments.model).is_dir():
        arguments.model = snapshot_download(arguments.model, allow_patterns=["config.json", "model.safetensors"])
    with tempfile.TemporaryDirectory() as scratch:
        if not arguments.model:
            subprocess.run([arguments.program, "--save", scratch], check=True)
        model = BertModel.from_pretrained(arguments.model or scratch, add_pooling_layer=False).to(DEVICE).float()
        right = compare_states(arguments, model, pathlib.Path(scratch))
        if arguments.time:
            compare_times(arguments, model)
    return 0 if right else 1


if __name__ == "__main__":
    sys.exit(main())
