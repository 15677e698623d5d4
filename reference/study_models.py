"""Trains the study fixture's models: a tiny Llama on English, then continued on Irish."""

import shutil
import tempfile
from pathlib import Path

import torch
from fixture_files import read_lines, train_tokenizer
from probes import load_model
from trainer_run import pack_windows, train
from transformers import LlamaConfig, LlamaForCausalLM

SEED = 0
VOCABULARY = 360
WINDOW = 64
# The Trainer pickles its arguments, with the paths of the machine that ran it.
LEFT_OUT = shutil.ignore_patterns("training_args.bin")


def write_models(folder: Path) -> None:
    english, irish = (read_lines(folder / "data" / f"text-{language}.txt") for language in ("eng", "gle"))
    tokenizer = train_tokenizer(english + irish, VOCABULARY)
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=6,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=512,
        initializer_range=0.08,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )
    torch.manual_seed(SEED)
    base = LlamaForCausalLM(config)
    with torch.no_grad():
        # Large embeddings keep a token's identity through the first layers, so retrieval is above chance there.
        base.model.embed_tokens.weight.normal_(0, 0.5)
    common = {"per_device_train_batch_size": 16, "seed": SEED}
    with tempfile.TemporaryDirectory() as scratch:
        windows = pack_windows(tokenizer, english, WINDOW)
        train(base, tokenizer, windows, Path(scratch), max_steps=120, learning_rate=5e-3, save_strategy="no", **common)
        base.save_pretrained(folder / "base")
        tokenizer.save_pretrained(folder / "base")

        model, windows = load_model(folder / "base"), pack_windows(tokenizer, irish, WINDOW)
        train(model, tokenizer, windows, Path(scratch), max_steps=12, learning_rate=1e-2, save_steps=4, **common)
        shutil.copytree(scratch, folder / "run", ignore=LEFT_OUT)
