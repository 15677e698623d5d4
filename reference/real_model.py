"""Writes what transformers and lm-evaluation-harness give for any real model in float32, as JSON."""

import argparse
from pathlib import Path

import harness
from fixture_files import read_lines, write_json
from probes import load_model
from retrieval import sentence_vectors
from transformers import AutoTokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder or a Hub name")
    parser.add_argument("--parallel", type=Path, nargs=2, required=True, help="two files of one sentence a line")
    parser.add_argument("--sib200", type=Path, required=True, help="a folder with train.tsv, test.tsv and labels.txt")
    parser.add_argument("--sentences", type=int, default=8, help="how many of each file's first sentences to pool")
    parser.add_argument("--rows", type=int, default=6, help="how many of the first test rows to score")
    parser.add_argument("--shots", type=int, default=10)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()

    sides = [read_lines(path)[: options.sentences] for path in options.parallel]
    task = harness.sib200(options.sib200, options.shots)
    model, tokenizer = load_model(options.model), AutoTokenizer.from_pretrained(options.model)
    parallel = [
        {
            "sentences": lines,
            "ids": [tokenizer.encode(line) for line in lines],
            "pooled": sentence_vectors(model, tokenizer, lines).transpose(0, 1),
        }
        for lines in sides
    ]
    samples = harness.evaluate(model, tokenizer, task, options.rows)
    prompts = harness.prompts(samples)
    sib200 = {
        "shots": options.shots,
        "prompts": prompts,
        "promptTokens": [len(tokenizer.encode(prompt)) for prompt in prompts],
    } | harness.choice_results(samples)
    write_json(options.out, {"model": options.model, "parallel": parallel, "sib200": sib200})


if __name__ == "__main__":
    main()
