"""Holds extended tokenizers to transformers, and writes test/fixtures/tokenizers/extended.

Every BPE folder of tokenizer_ids.py is extended, and so are tiny tokenizers in the forms of published ones, whose ids
from transformers are kept. With --base, it only checks those tokenizers, extended on --corpus.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from fixture_files import FIXTURES, ROOT, read_lines, write_json, write_lines
from tokenizer_ids import END, TEXTS, Case, case_of, declaration_lines, trained_cases, write_case
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from transformers import AutoTokenizer

VOCABULARIES = FIXTURES / "tokenizers"
LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
LLAMA3_SPECIAL = ["<|begin_of_text|>", "<|end_of_text|>", "<|reserved_special_token_0|>", "<|eot_id|>"]
QWEN_SPECIAL = ["<|im_start|>", "<|im_end|>"]


def write_json_forms() -> None:
    """In the first two, special tokens lie after the vocabulary."""
    vocab, merges = models.BPE.read_file(str(VOCABULARIES / "vocab.json"), str(VOCABULARIES / "merges.txt"))
    qwen = Tokenizer(models.BPE(vocab, merges))
    qwen.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    qwen.decoder = decoders.ByteLevel()
    qwen.add_special_tokens([END, *QWEN_SPECIAL])
    qwen.add_tokens(["<think>"])

    # Llama 3 has words that no merge leads to.
    llama3 = Tokenizer(models.BPE(vocab | {"Ġeta": len(vocab)}, merges, ignore_merges=True))
    llama3.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(LLAMA3_PATTERN), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    llama3.decoder = decoders.ByteLevel()
    llama3.add_special_tokens(LLAMA3_SPECIAL)
    bos = (LLAMA3_SPECIAL[0], llama3.token_to_id(LLAMA3_SPECIAL[0]))
    llama3.post_processor = processors.TemplateProcessing(f"{bos[0]} $A", special_tokens=[bos])

    with tempfile.TemporaryDirectory() as scratch:
        write_case(trained_cases(400)["pieces, Gemma"], VOCABULARIES, scratch)
        gemma = AutoTokenizer.from_pretrained(scratch).backend_tokenizer
    gemma.normalizer = normalizers.Replace(" ", "▁")
    gemma.pre_tokenizer = None
    for name, tokenizer in {"qwen": qwen, "llama3": llama3, "gemma": gemma}.items():
        write_lines(VOCABULARIES / "extended" / f"{name}.json", [tokenizer.to_str()])


def published_forms() -> dict[str, Case]:
    cases = trained_cases(400)
    both: Case = {"tokenizer.json": "extended/qwen.json", "vocab.json": "vocab.json", "merges.txt": "merges.txt"}
    ends = {"bos_token": LLAMA3_SPECIAL[0], "eos_token": LLAMA3_SPECIAL[1]}
    return {
        "Llama 2": cases["json, Llama 2"] | {"tokenizer.model": "bpe.model"},
        "Llama 2, pieces alone": cases["pieces, added_tokens.json"],
        "Mistral, pieces alone": cases["pieces, added_tokens.json, Mistral"],
        "Llama 3": case_of(
            {"tokenizer.json": "extended/llama3.json"}, "llama", tokenizer_class="PreTrainedTokenizerFast", **ends
        ),
        "Qwen": case_of(both, "qwen2", eos_token=END, additional_special_tokens=QWEN_SPECIAL),
        "Qwen, merges alone": cases["merges, Qwen2"],
        "Gemma": case_of({"tokenizer.json": "extended/gemma.json", "tokenizer.model": "gemma.model"}, "gemma2"),
    }


def check(name: str, folder: Path, texts: list[str]) -> dict[str, Any]:
    base, extended = (AutoTokenizer.from_pretrained(folder / own) for own in ("base", "extended"))
    ours = json.loads((folder / "ours.json").read_text())
    new = {token["token"]: token["id"] for token in ours["tokens"]}
    ids = extended(texts)["input_ids"]
    assert ids == ours["ids"], f"{name}: other ids"
    assert extended.get_vocab() == base.get_vocab() | new, f"{name}: a token has moved"
    assert extended.special_tokens_map == base.special_tokens_map, f"{name}: a role has changed"
    assert extended.batch_decode(ids) == base.batch_decode(base(texts)["input_ids"]), f"{name}: other text"
    for token, own in new.items():
        assert [piece.id for piece in extended.backend_tokenizer.model.tokenize(token)] == [own], f"{name}: {token}"
    # Other programs read the file with the Rust library alone.
    alone = Tokenizer.from_file(str(folder / "extended" / "tokenizer.json"))
    assert alone.get_vocab() == extended.get_vocab(), f"{name}: the file alone has other ids"
    print(f"{len(new)} new tokens, and the same ids for {len(texts)} texts: {name}")
    return {"size": len(extended), "ids": ids}


def extend_and_check(bases: dict[str, Case], job: dict[str, Any]) -> dict[str, dict[str, Any]]:
    with tempfile.TemporaryDirectory() as scratch:
        folders = {name: Path(scratch, str(index)) for index, name in enumerate(bases)}
        for name, folder in folders.items():
            (folder / "base").mkdir(parents=True)
            write_case(bases[name], VOCABULARIES, str(folder / "base"))
            shutil.copytree(folder / "base", folder / "extended")
        command = ["npx", "tsx", "reference/extended-forms.ts", scratch]
        subprocess.run(command, cwd=ROOT, input=json.dumps(job).encode(), check=True)
        return {name: check(name, own, job["texts"]) for name, own in folders.items() if (own / "ours.json").exists()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--base", type=Path, nargs="+", help="folders of real tokenizers")
    parser.add_argument("--corpus", type=Path)
    options = parser.parse_args()
    if options.base:
        bases: dict[str, Case] = {
            str(base): {path.name: str(path.resolve()) for path in base.iterdir() if path.stat().st_size < 2**26}
            for base in options.base
        }
        texts = TEXTS + read_lines(options.corpus)[::20]
        extend_and_check(bases, {"corpora": {"new": str(options.corpus.resolve())}, "added": 4000, "texts": texts})
        return
    write_json_forms()
    special = "<|im_start|>人人<|im_end|> eta<think><|eot_id|>eskubidea<bos>权利"
    texts = [*TEXTS, special, declaration_lines("cmn_hans")[-1][:40], declaration_lines("eus")[-1][:80]]
    job = {"corpora": {"zho": "udhr:zho", "eus": "udhr:eus"}, "added": 300, "texts": texts}
    forms = published_forms()
    results = extend_and_check(forms | trained_cases(400), job)
    cases = [{"name": name, "files": files, **results[name]} for name, files in forms.items()]
    write_json(VOCABULARIES / "extended" / "cases.json", {**job, "cases": cases})


if __name__ == "__main__":
    main()
