"""Writes test/fixtures/study/passages.json: the loss of joined lines, without each passage's opening words."""

import torch
from fixture_files import FIXTURES, read_lines, write_json
from probes import load_model
from transformers import AutoTokenizer

STUDY = FIXTURES / "study"
LEAD_BYTES = 32


def main() -> None:
    folder = STUDY / "run" / "checkpoint-12"
    model, tokenizer = load_model(folder), AutoTokenizer.from_pretrained(folder)
    lines = read_lines(STUDY / "data" / "gle.txt")
    passages = ["\n".join(lines[first : first + 3]) for first in range(0, 18, 3)]
    nats, sizes = [], []
    for passage in passages:
        data = passage.encode()
        lead = data[: data.index(b" ", min(LEAD_BYTES, len(data) // 4))].decode()
        ids = [tokenizer.bos_token_id, *tokenizer.encode(passage, add_special_tokens=False)]
        labels = torch.tensor([ids])
        labels[0, : 1 + len(tokenizer.encode(lead, add_special_tokens=False))] = -100
        with torch.no_grad():
            nats.append(model(torch.tensor([ids]), labels=labels).loss.item() * (labels >= 0).sum().item())
        sizes.append(len(data) - len(lead.encode()))
    write_json(STUDY / "passages.json", {"passages": passages, "nats": nats, "bytes": sizes})


if __name__ == "__main__":
    main()
