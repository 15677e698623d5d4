"""Writes test/fixtures/training: PyTorch's loss and gradient norm over 50 steps on each family's tiny model."""

import re
from typing import Any, NamedTuple

import torch
from family_configs import FAMILIES
from fixture_files import FIXTURES, declaration_articles, write_json
from probes import load_model
from torch import Tensor
from transformers import PreTrainedTokenizerFast, Trainer, get_cosine_schedule_with_warmup

STEPS, WARM_UP, PEAK_RATE = 50, 5, 0.005
# Far from the defaults, so that ignoring one changes the losses. Some steps are clipped and some are not.
SETTINGS: dict[str, Any] = {
    "window": 20,
    "batch": 3,
    "beta1": 0.8,
    "beta2": 0.95,
    "epsilon": 1e-4,
    "weightDecay": 0.3,
    "clip": 1.5,
}


class Run(NamedTuple):
    family: str
    selector: str | None
    """What cptscope calls the trained tensors; None for all."""
    pattern: str
    """Finds the same tensors among the names that transformers gives them."""
    config: dict[str, Any]


def all_runs(common_token: int) -> list[Run]:
    return [
        *(Run(family, None, "", {}) for family in FAMILIES),
        *(Run(family, "attention@0", r"\.0\.(self_attn|linear_attn|attn|attention)\.", {}) for family in FAMILIES),
        Run("gemma3", "ffn@1+final-norm", r"\.1\.mlp\.|model\.norm\.", {}),
        Run("gpt2", "embeddings", r"\.w[tp]e\.", {}),
        Run("mistral", "head", "lm_head", {}),
        Run("llama", "head", "embed_tokens", {}),
        *(Run(family, None, "", {"pad_token_id": common_token}) for family in ("olmo2", "gpt-neox")),
    ]


def text_batches() -> Tensor:
    """[steps, batch, window] of Irish text."""
    tokenizer = PreTrainedTokenizerFast.from_pretrained(FIXTURES / "families")
    ids = [token for article in declaration_articles("gle") for line in article for token in tokenizer(line).input_ids]
    shape = torch.Size([STEPS, SETTINGS["batch"], SETTINGS["window"]])
    return torch.tensor(ids[: shape.numel()]).reshape(shape)


def train(run: Run, batches: Tensor) -> tuple[list[float], dict[str, Any]]:
    """The model stays in evaluation mode, which only turns dropout off."""
    model = load_model(FIXTURES / "families" / run.family, **run.config)
    for name, parameter in model.named_parameters():
        parameter.requires_grad = bool(re.search(run.pattern, name))
    trained = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    decayed = Trainer.get_decay_parameter_names(Trainer.__new__(Trainer), model)
    optimizer = torch.optim.AdamW(
        [
            {"params": [parameter], "weight_decay": SETTINGS["weightDecay"] if name in decayed else 0.0}
            for name, parameter in trained.items()
        ],
        lr=PEAK_RATE,
        betas=(SETTINGS["beta1"], SETTINGS["beta2"]),
        eps=SETTINGS["epsilon"],
    )
    schedule = get_cosine_schedule_with_warmup(optimizer, WARM_UP, STEPS)
    rates, losses, norms = [], [], []
    for ids in batches:
        loss = model(ids, labels=ids, use_cache=False).loss
        loss.backward()
        rates.append(optimizer.param_groups[0]["lr"])
        losses.append(loss.item())
        norms.append(torch.nn.utils.clip_grad_norm_(trained.values(), SETTINGS["clip"]).item())
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return rates, {
        "family": run.family,
        "selector": run.selector,
        "config": run.config,
        "losses": losses,
        "norms": norms,
    }


def main() -> None:
    torch.set_num_threads(1)
    batches = text_batches()
    results = [train(run, batches) for run in all_runs(int(batches.flatten().mode().values))]
    reference = {"settings": SETTINGS, "rates": results[0][0], "batches": batches, "runs": [run for _, run in results]}
    write_json(FIXTURES / "training" / "steps.json", reference)


if __name__ == "__main__":
    main()
