"""Writes test/fixtures/tasks/decoding.json: lm-eval's answers under generation settings and special stop strings."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

from fixture_files import FIXTURES, read_lines, write_json
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM

SOURCE = FIXTURES / "study/run/checkpoint-12"
MAX_TOKENS = 16
CONTEXTS = [json.loads(line)["ga"][:20] for line in read_lines(FIXTURES / "tasks/rows.jsonl")[:4]]


def answered(settings: dict[str, Any], stop: str = "\n", special: dict[str, Any] | None = None) -> dict[str, Any]:
    """`special` is an entry of added_tokens, which makes a special token of one that the model writes."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(shutil.copytree(SOURCE, Path(name) / "model"))
        write_json(folder / "generation_config.json", {"eos_token_id": 1} | settings)
        pipeline = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
        pipeline["added_tokens"] += [special] if special else []
        write_json(folder / "tokenizer.json", pipeline)
        asked = {"until": [stop], "max_gen_toks": MAX_TOKENS}
        requests = [Instance("generate_until", {}, (context, asked), 0) for context in CONTEXTS]
        texts = HFLM(str(folder), device="cpu").generate_until(requests, disable_tqdm=True)
    return {"settings": settings, "stop": stop, "special": special, "texts": texts}


def main() -> None:
    tokenizer = HFLM(str(SOURCE), device="cpu").tokenizer
    plain = answered({})
    written = [tokenizer.encode(text, add_special_tokens=False) for text in plain["texts"]]
    token = next(own for ids in written for own in ids[2:-2] if tokenizer.decode(own).isalpha())
    content = tokenizer.decode(token)
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    special = {"id": token, "content": content, "special": True} | flags
    ends = {"eos_token_id": [1, token]}
    cases = {
        "plain": plain,
        "repetition_penalty": answered({"repetition_penalty": 1.3}),
        "no_repeat_ngram_size": answered({"no_repeat_ngram_size": 2}),
        "suppress_tokens": answered({"suppress_tokens": [token]}),
        "begin_suppress_tokens": answered({"begin_suppress_tokens": [ids[0] for ids in written]}),
        "a second end token": answered(ends, special=special),
        "min_new_tokens": answered(ends | {"min_new_tokens": 12}, special=special),
        "min_length": answered(ends | {"min_length": 22}, special=special),
        "a special token": answered({}, special=special),
        "a special stop string": answered({}, content, special),
    }
    write_json(FIXTURES / "tasks/decoding.json", {"contexts": CONTEXTS, "maxTokens": MAX_TOKENS, "cases": cases})


if __name__ == "__main__":
    main()
