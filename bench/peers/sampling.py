"""Samples from the start token with transformers' generate: one batch, its cache, and the plain distribution."""

import torch
from contender import Job, Outcome, contend, timed
from loading import load


def evaluate(job: Job) -> Outcome:
    model, tokenizer = load(job["model"], job)
    end = tokenizer.eos_token_id
    start = end if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    prompts = torch.full((job["samples"], 1), start, device=job["device"])
    settings = {"do_sample": True, "temperature": 1.0, "top_k": 0, "top_p": 1.0, "min_new_tokens": 1}

    def write() -> int:
        mask = torch.ones_like(prompts)
        ids = model.generate(prompts, attention_mask=mask, max_new_tokens=job["tokens"], pad_token_id=end, **settings)
        tokenizer.batch_decode(ids, skip_special_tokens=True)
        return int((ids[:, 1:] != end).sum())

    torch.manual_seed(0)
    seconds, tokens = timed(write)
    return {"seconds": seconds, "details": tokens}


if __name__ == "__main__":
    contend(evaluate)
