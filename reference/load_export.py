"""Loads a folder with transformers, failing on missing or unexpected tensors, and prints log-probabilities as JSON."""

import argparse
import re

import torch
from fixture_files import compact_json
from probes import load_model, log_probabilities


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("ids", help="two or more token ids, as 0,5,9 or [0, 5, 9]")
    options = parser.parse_args()
    fields = options.ids.strip("[] ").split(",")
    if len(fields) < 2 or not all(re.fullmatch(r" *[0-9]+ *", field) for field in fields):
        parser.error(f"expected two or more token ids with commas between them, not {options.ids}")
    ids = torch.tensor([[int(field) for field in fields]])
    print(compact_json(log_probabilities(load_model(options.folder), ids)[0]))


if __name__ == "__main__":
    main()
