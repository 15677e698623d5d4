"""Extends a model in the usual way: `add_tokens`, and rows that are the means of their pieces' rows.

Usage: added_tokens.py BASE EXTENDED OUT. The words are the new tokens of EXTENDED, but for parts of characters.
"""

import sys
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def main(base: str, extended: str, out: str) -> None:
    tokenizer, ours = AutoTokenizer.from_pretrained(base), AutoTokenizer.from_pretrained(extended)
    texts = [str(ours.decode([token])) for token in range(len(tokenizer), len(ours))]
    pieces = {text: tokenizer.encode(text, add_special_tokens=False) for text in texts if "\ufffd" not in text}
    tokenizer.add_tokens(list(pieces))
    model: Any = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    with torch.no_grad():
        for table in {model.get_input_embeddings().weight, model.get_output_embeddings().weight}:
            for text, ids in pieces.items():
                table[tokenizer.convert_tokens_to_ids(text)] = table[ids].mean(0)
    model.save_pretrained(out)
    tokenizer.save_pretrained(out)


if __name__ == "__main__":
    main(*sys.argv[1:])
