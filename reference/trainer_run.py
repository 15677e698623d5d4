"""Continues pre-training with the transformers Trainer, to get checkpoints as real training leaves them."""

import argparse
import gzip
import random
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments, default_data_collator


def shuffled_lines(corpus: Path, seed: int) -> list[str]:
    data = gzip.decompress(corpus.read_bytes()) if corpus.suffix == ".gz" else corpus.read_bytes()
    lines = [line for line in data.decode().split("\n") if line]
    random.Random(seed).shuffle(lines)
    return lines


def pack_windows(tokenizer: Any, lines: list[str], window: int) -> list[list[int]]:
    """Each line without special tokens, then EOS; joined and cut into whole windows."""
    encoded = tokenizer(lines, add_special_tokens=False)["input_ids"]
    stream = [token for ids in encoded for token in [*ids, tokenizer.eos_token_id]]
    return [stream[start : start + window] for start in range(0, len(stream) - window + 1, window)]


def train(model: Any, tokenizer: Any, windows: list[list[int]], out: Path, **settings: Any) -> None:
    arguments = TrainingArguments(
        output_dir=str(out),
        lr_scheduler_type="cosine",
        warmup_steps=0.1,  # Below 1, this is a share of the steps.
        logging_steps=1,
        save_only_model=True,
        report_to=[],
        disable_tqdm=True,
        use_cpu=True,
        **settings,
    )
    rows = [{"input_ids": ids, "labels": ids} for ids in windows]
    Trainer(
        model=model, args=arguments, train_dataset=rows, data_collator=default_data_collator, processing_class=tokenizer
    ).train()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("corpus", type=Path, help="one document a line, gzipped or not")
    parser.add_argument("out", type=Path)
    parser.add_argument("--steps", type=int, default=90)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--window", type=int, default=256)
    parser.add_argument("--lr", type=float, default=5e-4)
    parser.add_argument("--save-every", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--held-out", type=Path, help="write some lines here instead of training on them")
    parser.add_argument("--held-out-lines", type=int, default=300)
    options = parser.parse_args()

    lines = shuffled_lines(options.corpus, options.seed)
    if options.held_out:
        options.held_out.write_text("\n".join(lines[: options.held_out_lines]) + "\n", encoding="utf-8")
        lines = lines[options.held_out_lines :]
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    train(
        AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32),
        tokenizer,
        pack_windows(tokenizer, lines, options.window),
        options.out,
        max_steps=options.steps,
        per_device_train_batch_size=options.batch,
        learning_rate=options.lr,
        save_steps=options.save_every,
        seed=options.seed,
    )


if __name__ == "__main__":
    main()
