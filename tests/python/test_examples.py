"""The examples and the decoding benchmark under torchrun, on small seeded models. Each checks its own results."""

import json
import os
import pathlib
import re
import subprocess
import sys

import pytest
import torch

transformers = pytest.importorskip("transformers")

SOURCE = pathlib.Path(__file__).parents[2]
ENVIRONMENT = os.environ | {"TUTTI_TIMEOUT": "120", "OMP_NUM_THREADS": "1"}


def run_script(path, *arguments, check=True):
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2"]
    command = [sys.executable, *torchrun, path, *arguments]
    return subprocess.run(command, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True, timeout=600, check=check)


def run_example(name, *arguments):
    return run_script(SOURCE / "examples" / name, "--dtype", "float32", *arguments).stdout


def read_rows(path):
    report = json.loads(path.read_text())
    assert (report["format"], report["version"], report["ranks"], report["peer"]) == ("tutti-model", 1, 2, "tutti")
    assert all(row["tutti_ms"] > 0 and row["peer_ms"] > 0 for row in report["rows"])
    return [(row["batch"], row["right"]) for row in report["rows"]]


def save_seeded(model, folder):
    """With noise on every parameter, so that no bias is 0 and no norm's weight is 1."""
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)


def test_the_bert_example_matches_transformers(tmp_path):
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=99, hidden_size=64, num_hidden_layers=2, num_attention_heads=4, intermediate_size=97
    )
    save_seeded(transformers.BertModel(config), tmp_path)
    flags = ("--sequence", "100", "--batch", "1", "3", "--vs", "tutti", "--json", tmp_path / "times.json")
    report = run_example("bert.py", "--model", tmp_path, *flags)
    assert len(re.findall(r"error \S+ ok", report)) == 4
    assert read_rows(tmp_path / "times.json") == [(1, True), (3, True)]


@pytest.mark.parametrize("sums", [True, False])
def test_the_decoding_benchmark_notices_whether_the_ranks_sum(tmp_path, sums):
    script = SOURCE / "perf/torch_decode.py"
    if not sums:
        text = script.read_text().replace("dist.all_reduce(part, group=group)", "pass")
        (script := tmp_path / script.name).write_text(text)
    shape = ("--width", "128", "--layers", "2", "--batch", "1", "3", "--steps", "2", "--trials", "1")
    outcome = run_script(script, *shape, "--vs", "tutti", "--json", tmp_path / "times.json", check=False)
    assert (outcome.returncode == 0) == sums
    assert read_rows(tmp_path / "times.json") == [(1, sums), (3, sums)]


def test_the_llama_example_matches_transformers(tmp_path):
    """Two ranks can share neither its key and value heads nor its vocabulary evenly."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    torch.manual_seed(0)
    heads = {"num_attention_heads": 6, "num_key_value_heads": 3, "tie_word_embeddings": True}
    config = transformers.LlamaConfig(vocab_size=99, hidden_size=96, num_hidden_layers=2, intermediate_size=97, **heads)
    save_seeded(transformers.LlamaForCausalLM(config), tmp_path)
    words = Tokenizer(models.WordLevel({str(number): number for number in range(99)}, "0"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(tmp_path)
    report = run_example("llama.py", "--model", tmp_path, "--prompt", "5 98 7", "--tokens", "6")
    assert re.search(r"^5 98 7( \d+){6}\nerror of the logits \S+ ok", report, re.MULTILINE)
