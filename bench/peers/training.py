"""Eager PyTorch steps with fused AdamW. The first step makes the optimizer's state, and is not counted."""

from statistics import median

import torch
from contender import Job, Outcome, contend, timed
from loading import load
from probes import blocks


def train(job: Job) -> Outcome:
    """The model stays in evaluation mode, which only turns dropout off."""
    model, _ = load(job["model"], job | {"precision": "float32"})
    autocast = torch.autocast(model.device.type, torch.bfloat16, enabled=job["precision"] == "bfloat16")
    if "attentionLayers" in job:
        model.requires_grad_(False)
        for block in blocks(model)[: job["attentionLayers"]]:
            block.self_attn.requires_grad_(True)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    settings = job["settings"]
    optimizer = torch.optim.AdamW(
        trained,
        lr=job["learningRate"],
        betas=(settings["beta1"], settings["beta2"]),
        eps=settings["epsilon"],
        weight_decay=settings["weightDecay"],
        fused=True,
    )

    def step(ids: torch.Tensor) -> float:
        with autocast:
            loss = model(ids, labels=ids, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, settings["clip"])
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    times, losses = zip(
        *(timed(step, torch.tensor(batch, device=model.device)) for batch in job["batches"]), strict=True
    )
    return {"seconds": median(times[1:]), "answer": {"losses": losses}, "details": {"times": times}}


if __name__ == "__main__":
    contend(train)
