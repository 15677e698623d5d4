"""Scores mended models with transformers alone, on text and questions that cptscope never saw: the gain kept, the
forgetting and the loss of copying undone, and the chance of stopping at a full stop. With --chat, the models are also
asked chat_questions.json, and the gain is counted from the chat model."""

import argparse
import json
import math
import random
import re
from pathlib import Path
from statistics import mean
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

PASSAGES, LINES, SKIPPED = 16, 4, 4
STRINGS, STRING_TOKENS = 16, 24
ANSWER_TOKENS = 48
QUESTIONS = json.loads(Path(__file__).with_name("chat_questions.json").read_text())["questions"]


def passages_of(path: str) -> list[str]:
    lines = Path(path).read_text(encoding="utf-8").splitlines()
    return ["\n".join(lines[first : first + LINES]) for first in range(0, len(lines), len(lines) // PASSAGES)][
        :PASSAGES
    ]


@torch.no_grad()
def scores_of(source: str, base: Any, texts: dict[str, str], chats: bool) -> dict[str, Any]:
    """Every model starts from the first token of `base`, a tokenizer, and copies strings of its tokens."""
    model: Any = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32).eval()
    tokenizer = AutoTokenizer.from_pretrained(source)
    ends = sorted({base.eos_token_id, tokenizer.eos_token_id})

    def logs_of(ids: list[int]) -> tuple[Any, Any]:
        """The log-probability of each token, and the chance of an end token after it."""
        logs = model(torch.tensor([[base.bos_token_id, *ids]])).logits[0].log_softmax(-1)
        return logs[range(len(ids)), ids], logs[1:, ends].exp().sum(-1)

    scores: dict[str, Any] = {}
    for role, path in texts.items():
        nats, size, stops = 0.0, 0, []
        for text in passages_of(path):
            encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
            own, ending = logs_of(encoded.input_ids)
            nats -= own[SKIPPED:].sum().item()
            size += len(text[encoded.offset_mapping[SKIPPED][0] :].encode())
            stops += [
                ending[at].item()
                for at, (_, end) in enumerate(encoded.offset_mapping)
                if text[end - 1 : end + 1] == ".\n"
            ]
        scores[role], scores[f"stops in {role}"] = nats / math.log(2) / size, mean(stops or [math.nan])
    draws = random.Random(27)
    strings = [draws.sample(range(100, base.vocab_size), STRING_TOKENS) for _ in range(STRINGS)]
    scores["copying"] = mean(-logs_of(2 * own)[0][STRING_TOKENS + 1 :].mean().item() for own in strings)
    if chats:
        turns = [[{"role": "user", "content": question}] for question, _ in QUESTIONS]
        tokenizer.padding_side = "left"
        asked: Any = tokenizer.apply_chat_template(turns, add_generation_prompt=True, padding=True, return_tensors="pt")
        written = model.generate(**asked, do_sample=False, max_new_tokens=ANSWER_TOKENS)
        scores["answers"] = tokenizer.batch_decode(written[:, asked.input_ids.shape[1] :], skip_special_tokens=True)
    return scores


def line_of(own: dict[str, Any], before: dict[str, Any], trained: dict[str, Any], chat: dict[str, Any] | None) -> str:
    def undone(key: str) -> str:
        return f"{own[key]:.4f} ({(trained[key] - own[key]) / (trained[key] - before[key]):.1%} undone)"

    kept = (before["kept"] - own["kept"]) / (before["kept"] - trained["kept"])
    parts = [f"kept language {own['kept']:.4f} ({kept:.1%} of the gain)"]
    if chat:
        parts.append(f"{(chat['kept'] - own['kept']) / (chat['kept'] - trained['kept']):.1%} from the chat model")
    parts += [f"English {undone('English')}", f"copying {undone('copying')}"]
    parts.append(f"stops {own['stops in English']:.1%} in English and {own['stops in kept']:.1%} in the kept language")
    if "answers" in own:
        right = [
            bool(re.search(expected, text, re.I | re.S))
            for (_, expected), text in zip(QUESTIONS, own["answers"], strict=True)
        ]
        parts.append(f"right {sum(right)} of {len(right)}")
    return ", ".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("base")
    parser.add_argument("trained")
    parser.add_argument("models", nargs="*")
    parser.add_argument("--kept", required=True, help="Lines of the new language, in their documents' order.")
    parser.add_argument("--english", required=True)
    parser.add_argument("--chat")
    parser.add_argument(
        "--scores", type=Path, required=True, help="A JSON file of scores by model. Those in it are used again."
    )
    given = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(given.base)
    scores = json.loads(given.scores.read_text()) if given.scores.exists() else {}
    sources = [given.base, given.trained, *([given.chat] if given.chat else []), *given.models]
    for place, source in enumerate(sources):
        if source not in scores:
            texts = {"kept": given.kept, "English": given.english}
            scores[source] = scores_of(source, tokenizer, texts, bool(given.chat) and place > 1)
            given.scores.write_text(json.dumps(scores, indent=1))
    for source in sources:
        print(f"{source}: {line_of(scores[source], scores[given.base], scores[given.trained], scores.get(given.chat))}")


if __name__ == "__main__":
    main()
