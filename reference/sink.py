"""Writes test/fixtures/sink: the study's last checkpoint with attention sinks planted, and its retrieval."""

import random
import shutil

import torch
from fixture_files import FIXTURES, read_lines, write_json, write_lines
from probes import load_model
from retrieval import centred, cosines, margins, matches, pooled_sentences, sentence_states
from transformers import AutoTokenizer

STUDY = FIXTURES / "study"
OUT = FIXTURES / "sink"
DELIMITERS = "!?;:"
# As in real models: a huge vector on the first token, and large ones on delimiters.
FACTORS = {"<s>": 200} | dict.fromkeys(DELIMITERS, 100)


def near_copies() -> list[list[str]]:
    """Pairs that any layer can match by their shared words, with delimiters that say nothing about the pair."""
    draw = random.Random(0)
    lines = [line.rstrip(".?!").split() for line in read_lines(STUDY / "data" / "eng.txt")]
    sides = lines, [draw.sample(words, len(words) * 3 // 4) for words in lines]
    return [[" ".join(words) + draw.choice(DELIMITERS) for words in side] for side in sides]


def main() -> None:
    model, tokenizer = load_model(STUDY / "run" / "checkpoint-12"), AutoTokenizer.from_pretrained(STUDY / "base")
    with torch.no_grad():
        # Each layer normalizes its input, so the other tokens hardly notice.
        for token, factor in FACTORS.items():
            model.model.embed_tokens.weight[tokenizer.convert_tokens_to_ids(token)] *= factor
    shutil.rmtree(OUT, ignore_errors=True)
    model.save_pretrained(OUT / "model")
    tokenizer.save_pretrained(OUT / "model")

    sides = near_copies()
    for name, lines in zip(("first", "second"), sides, strict=True):
        write_lines(OUT / f"{name}.txt", lines)
    states = [sentence_states(model, tokenizer, lines) for lines in sides]
    vectors = {pooling: [pooled_sentences(side, pooling) for side in states] for pooling in ("without-sinks", "mean")}
    vectors["centred"] = [centred(side) for side in vectors["without-sinks"]]
    records = {rule: matches(margins(cosines(*pair))) for rule, pair in vectors.items()}
    reference = {rule: {"hits": record["hits"], "accuracy": record["accuracy"]} for rule, record in records.items()}
    write_json(OUT / "reference.json", reference)


if __name__ == "__main__":
    main()
