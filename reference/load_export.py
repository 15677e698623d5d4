"""Loads folders with transformers, failing on missing or unexpected tensors. Prints log-probabilities, a line each."""

import argparse
import re

import torch
from fixture_files import compact_json
from probes import load_model, log_probabilities


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+")
    parser.add_argument("ids", help="two or more token ids, as 0,5,9 or [0, 5, 9]")
    options = parser.parse_args()
    fields = options.ids.strip("[] ").split(",")
    if len(fields) < 2 or not all(re.fullmatch(r" *[0-9]+ *", field) for field in fields):
        parser.error(f"expected two or more token ids with commas between them, not {options.ids}")
    ids = torch.tensor([[int(field) for field in fields]])
    for folder in options.folders:
        print(compact_json(log_probabilities(load_model(folder), ids)[0]))


if __name__ == "__main__":
    main()
