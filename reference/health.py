"""Writes test/fixtures/study/health.json: the checks of `cptscope health`, item by item. Given a base, a model and the
health.json of that pair, it instead prints both sides' values."""

import argparse
import json
import math
import subprocess
import tempfile
from pathlib import Path
from statistics import mean
from typing import Any

import torch
from fixture_files import FIXTURES, read_lines, write_json
from probes import load_model
from transformers import AutoTokenizer

STUDY = FIXTURES / "study"
WRITTEN_TOKENS = 40


def items_of(*arguments: str) -> Any:
    command = ["npx", "tsx", "reference/health-items.ts", *arguments]
    return json.loads(subprocess.check_output(command, cwd=Path(__file__).parent.parent))


def is_loop(text: str) -> bool:
    runs = [text[at : at + 8] for at in range(len(text) - 7)]
    return len(set(runs)) < 0.6 * len(runs)


@torch.no_grad()
def records_of(source: str | Path, items: Any) -> dict[str, Any]:
    model, tokenizer = load_model(source), AutoTokenizer.from_pretrained(source)

    def ids_of(text: str) -> list[int]:
        return [tokenizer.bos_token_id, *tokenizer.encode(text, add_special_tokens=False)]

    def logs_of(ids: list[int], last: int) -> Any:
        """[last, vocabulary]: the log-probabilities from which each of the last tokens is drawn."""
        return model(torch.tensor([ids])).logits[0, -last - 1 : -1].log_softmax(-1)

    def nats_of(ids: list[int], last: int) -> float:
        return -logs_of(ids, last)[range(last), ids[-last:]].sum().item()

    def is_right(prompt: str, answered: str) -> int:
        ids = ids_of(answered)
        last = len(ids) - len(ids_of(prompt))
        return int(logs_of(ids, last).argmax(-1).tolist() == ids[-last:])

    def written_after(prompt: str) -> str:
        ids = tokenizer(prompt, return_tensors="pt").input_ids
        output = model.generate(ids, do_sample=False, min_new_tokens=WRITTEN_TOKENS, max_new_tokens=WRITTEN_TOKENS)
        return str(tokenizer.decode(output[0, ids.shape[1] :], skip_special_tokens=True))

    nats = []
    for text, lead in zip(items["texts"], items["leads"], strict=True):
        ids, opening = ids_of(text), ids_of(lead)
        skipped = next((at for at, token in enumerate(opening) if ids[at] != token), len(opening))
        nats.append(nats_of(ids, len(ids) - min(skipped, len(ids) - 1)))
    return {
        "nats": nats,
        "copying": [nats_of(ids, len(ids) // 2 - 1) / (len(ids) // 2 - 1) for ids in items["strings"]],
        "examples": [[is_right(*item) for item in task] for task in items["examples"]],
        "stopping": [math.exp(-nats_of([*ids_of(text), tokenizer.eos_token_id], 1)) for text in items["contexts"]],
        "written": [written_after(prompt) for prompt in items["prompts"]],
    }


def check(base: str, source: str, result: str) -> None:
    items = items_of(base)
    before, after = records_of(base, items), records_of(source, items)
    size = sum(
        len(text.encode()) - len(lead.encode()) for text, lead in zip(items["texts"], items["leads"], strict=True)
    )
    able = [task for task, hits in enumerate(before["examples"]) if mean(hits) >= 0.6]
    checks = json.loads(Path(result).read_text())["models"][-1]["checks"]
    for side, records in {"base": before, "value": after}.items():
        values = {
            "forgetting": sum(records["nats"]) / math.log(2) / size,
            "copying": mean(records["copying"]),
            "examples": mean(hit for task in able for hit in records["examples"][task]),
            "stopping": mean(records["stopping"]),
            "loops": mean(map(is_loop, records["written"])),
        }
        for name, value in values.items():
            print(f"{name} {side}: transformers {value:.6f}, cptscope {checks[name][side]:.6f}")


def write_fixture() -> None:
    lines = read_lines(STUDY / "data" / "eng.txt")
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        file.write("\n\n".join(" ".join(lines[first : first + 2]) for first in range(0, 16, 2)))
        file.flush()
        items = items_of(str(STUDY / "base"), file.name)
    records = records_of(STUDY / "run" / "checkpoint-12", items)
    write_json(
        STUDY / "health.json", {"texts": items["texts"], **records, "loops": [*map(is_loop, records["written"])]}
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", nargs=3, metavar=("BASE", "MODEL", "HEALTH_JSON"))
    given = parser.parse_args().check
    if given:
        check(*given)
    else:
        write_fixture()
