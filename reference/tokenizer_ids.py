"""The ids that transformers gives, for cptscope's tokenizers to match.

    python reference/tokenizer_ids.py fixtures
    python reference/tokenizer_ids.py families
    python reference/tokenizer_ids.py compare --train CORPUS... --text FILE... --out DIR

`fixtures` writes test/fixtures/tokenizers, and `families` its folder of that name, on the class that each model type
gets. `compare` does both at full size in DIR, adds real tokenizers from the Hub, and has test/tokenizer/compare.ts
count the lines on which the two agree.
"""

import argparse
import io
import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import sentencepiece
from fixture_files import FIXTURES, ROOT, declaration_page, read_lines
from huggingface_hub import hf_hub_download
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import AutoTokenizer

END = "<|endoftext|>"

TEXTS = [
    "The weather turned, and we didn't stay.",
    "Tá an aimsir go breá inniu, a chara.",
    "人人都有权利。我们在河边散步，很开心。",
    " one leading space",
    "  two  spaces,\ta tab\nand lines \r\n\n",
    "In 1948,  12345 people's votes: WE'LL SEE",
    "e\u0301 \ufb01 \uff21 \u00a0 \u200b \ufeff 🦉 Ꙫ",
    "the end</s>and more </s> again<|endoftext|>then<eos>on",
    "a <mark> b<mark>c [PAD] <extra> d<extra>e gaeilge",
    "",
]

# The classes differ in where they cut marks and digits. The last text has special tokens of the families.
MARKED_TEXTS = [
    "In 1948, 12345 people's votes: WE'LL SEE",
    "सभी मनुष्यों को अधिकारों के मामले में स्वतन्त्रता है। १९४८",
    "ทุกคนมีสิทธิที่จะได้รับ",
    "cafe\u0301 e\u0323\u0301 !\u0301! \u0301a 1\u03012  x\u00b2\r\n\n",
    "a <|endoftext|> b <EOS_TOKEN> c<SEP>d<|END_OF_TURN_TOKEN|><|image|> e<|video|><turn|>",
]

# As Llama 2's tokenizer was trained.
LLAMA_STYLE = {
    "byte_fallback": True,
    "split_digits": True,
    "normalization_rule_name": "identity",
    "remove_extra_whitespaces": False,
    "allow_whitespace_only_pieces": True,
}

# A case maps file names to the name of a shared vocabulary file, or to the file's JSON.
Case = dict[str, str | dict[str, Any]]


def train_pieces(lines: list[str], size: int, **options: Any) -> bytes:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=model, vocab_size=size, num_threads=1, minloglevel=2, **options
    )
    return model.getvalue()


def append_pieces(base: bytes, donor: bytes) -> bytes:
    """Extends a vocabulary in the usual way: the donor's new pieces go at the end, with score 0."""
    model, other = (ModelProto.FromString(content) for content in (base, donor))
    known = {piece.piece for piece in model.pieces}
    for piece in other.pieces:
        if piece.piece not in known:
            model.pieces.add(piece=piece.piece, score=0)
    return model.SerializeToString()


def write_piece_models(folder: Path, lines: list[str], size: int) -> None:
    half = len(lines) // 2
    bpe = train_pieces(lines[:half], size, model_type="bpe", **LLAMA_STYLE)
    donor = train_pieces(lines[half:], size, model_type="bpe", character_coverage=0.995)
    gemma_style = {"add_dummy_prefix": False, "bos_piece": "<bos>", "eos_piece": "<eos>", "pad_id": 3}
    with tempfile.TemporaryDirectory() as scratch:
        # Three rules in place of NFKC, whose table has 240 kB.
        rules = Path(scratch, "rules.tsv")
        rules.write_text("FB01\t66 69\nFF21\t41\nFF0C\t2C\n")
        unigram = train_pieces(lines, size, character_coverage=0.995, normalization_rule_tsv=str(rules))
    without_path = ModelProto.FromString(unigram)
    without_path.normalizer_spec.ClearField("normalization_rule_tsv")
    for name, content in {
        "bpe": bpe,
        "appended": append_pieces(bpe, donor),
        "unigram": without_path.SerializeToString(),
        "unigram-bytes": train_pieces(lines[:half], size, user_defined_symbols=["<mark>"], **LLAMA_STYLE),
        "gemma": train_pieces(
            lines[:half],
            size,
            model_type="bpe",
            user_defined_symbols=["<mark>", "<mask>"],
            **LLAMA_STYLE,
            **gemma_style,
        ),
    }.items():
        (folder / f"{name}.model").write_bytes(content)


def write_json_models(folder: Path, lines: list[str], size: int) -> None:
    byte_level = Tokenizer(models.BPE())
    byte_level.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    byte_level.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=size, special_tokens=[END], initial_alphabet=alphabet, show_progress=False)
    byte_level.train_from_iterator(lines + ["in 2024, 1375 or 1948"] * (len(lines) // 4), trainer)
    byte_level.model.save(str(folder))
    # Unlike any class, so that the ids show whether the file or the class was followed.
    byte_level.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Punctuation(), byte_level.pre_tokenizer])
    byte_level.normalizer = normalizers.Lowercase()
    byte_level.save(str(folder / "bytes.json"), pretty=False)

    byte_level.add_special_tokens(["<s>", "</s>"])
    ends = [(token, byte_level.token_to_id(token)) for token in ("<s>", "</s>")]
    template = processors.TemplateProcessing(single="<s> $A </s>", special_tokens=ends)
    byte_level.post_processor = processors.Sequence([processors.ByteLevel(), template])
    byte_level.enable_padding(length=64, pad_token=END)
    byte_level.enable_truncation(4)
    byte_level.save(str(folder / "bytes-padded.json"), pretty=False)

    # Llama 2's tokenizer.json as transformers 4 wrote it.
    with tempfile.TemporaryDirectory() as scratch:
        write_case(piece_case("bpe", "llama", tokenizer_class="LlamaTokenizer", add_bos_token=True), folder, scratch)
        llama = AutoTokenizer.from_pretrained(scratch).backend_tokenizer
    llama.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    llama.pre_tokenizer = None
    llama.save(str(folder / "llama.json"), pretty=False)


def case_of(files: Case, model_type: str, **settings: Any) -> Case:
    return {**files, "config.json": {"model_type": model_type}, "tokenizer_config.json": settings}


def piece_case(name: str, model_type: str, **settings: Any) -> Case:
    return case_of({"tokenizer.model": f"{name}.model"}, model_type, **settings)


def json_case(name: str, model_type: str, **settings: Any) -> Case:
    return case_of({"tokenizer.json": f"{name}.json"}, model_type, **settings)


def merges_case(model_type: str, **settings: Any) -> Case:
    return case_of({"vocab.json": "vocab.json", "merges.txt": "merges.txt"}, model_type, **settings)


def trained_cases(size: int) -> dict[str, Case]:
    llama = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True}
    generic = {"tokenizer_class": "PreTrainedTokenizerFast"}
    added: Case = {
        "added_tokens.json": {"<extra>": size + 1, "[PAD]": size, "gaeilge": size + 2},
        "special_tokens_map.json": {"pad_token": "[PAD]", "eos_token": {"content": "</s>", "rstrip": True}},
    }
    old_eos = {"__type": "AddedToken", "content": "</s>", "lstrip": True, "normalized": True}
    listed = {
        str(size): {"content": "<extra>", "lstrip": True, "special": True, "normalized": False},
        str(size + 1): {"content": "gaeilge", "special": False, "normalized": True},
    }
    return {
        "pieces": piece_case("bpe", "llama", **llama),
        "pieces, legacy": piece_case("bpe", "llama", **llama, legacy=True),
        "pieces, no prefix space": piece_case("bpe", "llama", **llama, add_prefix_space=False),
        "pieces, EOS left on": piece_case("bpe", "llama", **llama, add_eos_token=True),
        "pieces, BOS not set": piece_case("bpe", "llama", tokenizer_class="LlamaTokenizer"),
        "pieces, no settings": piece_case("bpe", "llama"),
        "pieces, Mistral": piece_case("bpe", "mistral", **llama, legacy=False),
        "pieces, appended": piece_case("appended", "llama", **llama),
        "pieces, appended, Mistral": piece_case("appended", "mistral", **llama),
        "pieces, added_tokens.json": piece_case("bpe", "llama", **llama) | added,
        "pieces, added_tokens.json, Mistral": piece_case("bpe", "mistral", **llama) | added,
        "pieces, listed tokens": piece_case("bpe", "llama", **llama, added_tokens_decoder=listed, pad_token="[PAD]"),
        "pieces, extra special tokens": piece_case("gemma", "gemma2", extra_special_tokens=["<extra>"]),
        "pieces, additional special tokens": piece_case("bpe", "llama", **llama, additional_special_tokens=["<extra>"]),
        "pieces, old token objects": piece_case("bpe", "llama", **llama, eos_token=old_eos),
        "pieces, renamed": piece_case("gemma", "phi3", added_tokens_decoder={"4": {"content": "<extra>"}}),
        "pieces, Gemma": piece_case("gemma", "gemma2", add_bos_token=True),
        "pieces, user-defined": piece_case("gemma", "llama", **generic),
        "pieces, Unigram": piece_case("unigram", "llama", **generic),
        "pieces, Unigram with bytes": piece_case("unigram-bytes", "mistral", **llama),
        "pieces, Unigram as Llama": piece_case("unigram-bytes", "llama", **llama),
        "merges, GPT-2": merges_case("gpt2"),
        "merges, prefix space and BOS": merges_case("gpt2", add_prefix_space=True, add_bos_token=True),
        "merges, Qwen2": merges_case("qwen2", added_tokens_decoder=listed),
        "merges, Qwen2 with a stripping EOS": merges_case("qwen2", added_tokens_decoder=listed, eos_token="<extra>"),
        "merges, GPT-NeoX": merges_case("gpt_neox", pad_token=None),
        "merges, by class": merges_case("llama", tokenizer_class="GPT2TokenizerFast"),
        "json": json_case("bytes", "llama", **generic, eos_token=END),
        "json, GPT-2 by class": json_case("bytes", "llama", tokenizer_class="GPT2Tokenizer"),
        "json, Qwen2 imposed": json_case("bytes", "qwen2", **generic),
        "json, Qwen3 as it is": json_case("bytes", "qwen3", **generic),
        "json, SmolLM3 by class": json_case("bytes", "smollm3", tokenizer_class="GPT2Tokenizer"),
        "json, OLMo 2 as it is": json_case("bytes", "olmo2", tokenizer_class="GPT2Tokenizer"),
        "json, mislabelled Llama": json_case("bytes", "llama", tokenizer_class="LlamaTokenizerFast"),
        "json, BOS only in settings": json_case("bytes", "llama", **generic, bos_token=END, add_bos_token=True),
        "json, padded with EOS": json_case("bytes-padded", "llama", **generic, bos_token="<s>", eos_token="</s>"),
        "json, padded, GPT-NeoX": json_case("bytes-padded", "gpt_neox", pad_token=END),
        "json, Llama 2": json_case("llama", "llama", **llama, legacy=False),
        "json, Llama 2, BOS off in settings": json_case("llama", "llama", **llama | {"add_bos_token": False}),
        "json, Mistral": json_case("llama", "mistral", **llama, bos_token="<s>", eos_token="</s>"),
    }


def write_marked_models(folder: Path, lines: list[str], size: int) -> None:
    """Vocabularies whose merges join letters, marks and digits, so that the ids show where a class cuts."""
    lines = lines + MARKED_TEXTS[:4] * (len(lines) // 4)
    byte_level = Tokenizer(models.BPE())
    byte_level.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(" ", "merged_with_next"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    byte_level.decoder = decoders.ByteLevel()
    special = [END, "<BOS_TOKEN>", "<EOS_TOKEN>", "<|END_OF_TURN_TOKEN|>", "<UNK>", "<SEP>", "<PAD>", "<CLS>"]
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=[*special, "<MASK_TOKEN>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    byte_level.train_from_iterator(lines, trainer)
    byte_level.post_processor = processors.TemplateProcessing("<BOS_TOKEN> $A", special_tokens=[("<BOS_TOKEN>", 1)])
    byte_level.save(str(folder / "marks.json"), pretty=False)

    # Gemma 4's tokens for pictures and sound lie inside its vocabulary, unlike Gemma 3's.
    gemma = Tokenizer(models.BPE(unk_token="<unk>"))
    gemma.pre_tokenizer = pre_tokenizers.Metaspace()
    gemma.decoder = decoders.Metaspace()
    special = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", "<turn|>", "<|image|>", "<|video|>"]
    gemma.train_from_iterator(lines, trainers.BpeTrainer(vocab_size=size, special_tokens=special, show_progress=False))
    gemma.post_processor = processors.TemplateProcessing("<bos> $A", special_tokens=[("<bos>", 2)])
    gemma.save(str(folder / "gemma4.json"), pretty=False)


def family_cases() -> dict[str, Case]:
    """Each type with no class declared and with another's, then the settings that only some classes read."""
    types = ["apertus", "olmo3", "smollm3", "cohere", "cohere2", "ministral3", "mistral3", "mixtral", "qwen3_moe"]
    wrappers = ["gemma4", "gemma4_unified", "qwen3_5", "qwen3_5_moe"]
    types += [wrapper + suffix for wrapper in wrappers for suffix in ("", "_text")]
    cases = {}
    for model_type in types:
        vocabulary, other = ("gemma4", "GemmaTokenizer") if "gemma" in model_type else ("marks", "GPT2Tokenizer")
        cases[model_type] = json_case(vocabulary, model_type)
        cases[f"{model_type}, {other}"] = json_case(vocabulary, model_type, tokenizer_class=other)
    for model_type, declared in [
        ("qwen3_5", "Qwen2Tokenizer"),
        ("qwen3_5", "TokenizersBackend"),
        ("qwen3_5_text", "Qwen2Tokenizer"),
        ("qwen3_5_text", "Qwen3_5Tokenizer"),
        ("qwen3_5_text", "TokenizersBackend"),
        ("cohere2", "CohereTokenizerFast"),
        ("cohere2", "PreTrainedTokenizerFast"),
    ]:
        cases[f"{model_type}, {declared}"] = json_case("marks", model_type, tokenizer_class=declared)
    stripping = {"content": "<EOS_TOKEN>", "lstrip": True, "special": True, "normalized": False}
    for model_type in ("cohere", "qwen3_5"):
        cases[f"{model_type}, prefix space"] = json_case("marks", model_type, add_prefix_space=True)
        cases[f"{model_type}, stripping EOS"] = json_case(
            "marks", model_type, added_tokens_decoder={"2": stripping}, eos_token="<EOS_TOKEN>"
        )
    cases["gemma4, named tokens"] = json_case(
        "gemma4",
        "gemma4",
        tokenizer_class="GemmaTokenizer",
        eot_token="<turn|>",
        image_token="<|image|>",
        extra_special_tokens=["<|video|>"],
    )
    return cases


def write_families(folder: Path, lines: list[str], size: int, texts: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_marked_models(folder, lines, size)
    write_expected(folder, family_cases(), texts)


def hub_cases(folder: Path) -> dict[str, Case]:
    def fetch(repository: str, name: str) -> str:
        copy = f"{repository.split('/')[1]}.{name}"
        shutil.copyfile(hf_hub_download(repository, name), folder / copy)
        return copy

    cases = {
        "flan-t5-small, pieces": case_of({"tokenizer.model": fetch("google/flan-t5-small", "spiece.model")}, "llama")
    }
    for repository in ("openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"):
        for form, names in {"json": ["tokenizer.json"], "merges": ["vocab.json", "merges.txt"]}.items():
            files = [*names, "config.json", "tokenizer_config.json"]
            cases[f"{repository}, {form}"] = {name: fetch(repository, name) for name in files}
    files = ["tokenizer.json", "config.json", "tokenizer_config.json", "special_tokens_map.json"]
    cases["HuggingFaceTB/SmolLM3-3B"] = {name: fetch("HuggingFaceTB/SmolLM3-3B", name) for name in files}
    return cases


def write_case(case: Case, vocabularies: Path, folder: str) -> None:
    for name, content in case.items():
        data = (vocabularies / content).read_bytes() if isinstance(content, str) else json.dumps(content).encode()
        Path(folder, name).write_bytes(data)


def write_expected(folder: Path, cases: dict[str, Case], texts: list[str]) -> None:
    """cases.jsonl holds the texts on its first line, then one case a line."""
    rows: list[Any] = [texts]
    for name, case in cases.items():
        with tempfile.TemporaryDirectory() as scratch:
            write_case(case, folder, scratch)
            tokenizer = AutoTokenizer.from_pretrained(scratch)
        plain = tokenizer(texts, add_special_tokens=False)["input_ids"]
        rows.append(
            {
                "name": name,
                "files": case,
                "size": max(tokenizer.get_vocab().values()) + 1,
                "eosId": tokenizer.eos_token_id,
                "plain": plain,
                "firstSentence": tokenizer(texts[0])["input_ids"],
                "firstDecoded": tokenizer.decode(plain[0]),
            }
        )
    (folder / "cases.jsonl").write_text("".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows))


def write_trained(folder: Path, lines: list[str], size: int) -> dict[str, Case]:
    folder.mkdir(parents=True, exist_ok=True)
    write_piece_models(folder, lines, size)
    write_json_models(folder, lines, size)
    return trained_cases(size)


def declaration_lines(code: str) -> list[str]:
    return re.findall(r"<p>([^<]+)</p>", declaration_page(code))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("fixtures")
    commands.add_parser("families")
    compare = commands.add_parser("compare")
    compare.add_argument("--train", type=Path, nargs="+", required=True, help="the base models see the first half")
    compare.add_argument("--text", type=Path, nargs="+", required=True)
    compare.add_argument("--out", type=Path, required=True)
    compare.add_argument("--size", type=int, default=8000)
    options = parser.parse_args()

    folder = FIXTURES / "tokenizers"
    if options.command == "fixtures":
        lines = declaration_lines("eng") + declaration_lines("gle") + declaration_lines("cmn_hans")[:5]
        write_expected(folder, write_trained(folder, lines, 400), TEXTS)
        return
    if options.command == "families":
        marked = [line for code in ("eng", "hin", "tha") for line in declaration_lines(code)[:8]]
        write_families(folder / "families", marked, 400, MARKED_TEXTS)
        return
    lines = [line for path in options.train for line in read_lines(path)]
    cases = write_trained(options.out, lines, options.size)
    texts = [line for path in options.text for line in read_lines(path)]
    write_expected(options.out, cases | hub_cases(options.out), texts + TEXTS)
    write_families(options.out / "families", lines, options.size, texts + MARKED_TEXTS)
    for folder in (options.out, options.out / "families"):
        subprocess.run(["npx", "tsx", "test/tokenizer/compare.ts", str(folder.resolve())], cwd=ROOT, check=True)


if __name__ == "__main__":
    main()
