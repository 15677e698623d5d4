"""Writes test/fixtures/training: PyTorch's loss and gradient norm over 50 steps on each family's tiny model."""

import re
from typing import Any, NamedTuple

import torch
from family_configs import FAMILIES
from fixture_files import FIXTURES, declaration_articles, write_json
from probes import load_model
from safetensors.torch import save_file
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
# These runs magnify rounding: with its first weights moved by one last bit, PyTorch misses its own late gradient norms
# by up to 2%. So only their first steps are kept, and later ones are taken singly, from weights that are saved.
CHAOTIC = {
    "apertus attention@0",
    *(f"{family} {part}" for family in ("gemma4", "qwen3.5", "qwen3.5-moe") for part in ("all", "attention@0")),
}
EARLY_STEPS, SAVED_STEP, SINGLE_STEPS = 6, 45, 3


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


def take_steps(model: Any, batches: Tensor, rates: list[float]) -> dict[str, list[float]]:
    """With a new optimizer. The model stays in evaluation mode, which only turns dropout off."""
    trained = trained_tensors(model)
    decayed = Trainer.get_decay_parameter_names(Trainer.__new__(Trainer), model)
    optimizer = torch.optim.AdamW(
        [
            {"params": [parameter], "weight_decay": SETTINGS["weightDecay"] if name in decayed else 0.0}
            for name, parameter in trained.items()
        ],
        betas=(SETTINGS["beta1"], SETTINGS["beta2"]),
        eps=SETTINGS["epsilon"],
    )
    losses, norms = [], []
    for ids, rate in zip(batches, rates, strict=False):
        for group in optimizer.param_groups:
            group["lr"] = rate
        loss = model(ids, labels=ids, use_cache=False).loss
        loss.backward()
        losses.append(loss.item())
        norms.append(torch.nn.utils.clip_grad_norm_(trained.values(), SETTINGS["clip"]).item())
        optimizer.step()
        optimizer.zero_grad()
    return {"losses": losses, "norms": norms}


def trained_tensors(model: Any) -> dict[str, Tensor]:
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}


def scheduled_rates() -> list[float]:
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=PEAK_RATE)
    (share_at,) = get_cosine_schedule_with_warmup(optimizer, WARM_UP, STEPS).lr_lambdas
    return [PEAK_RATE * share_at(step) for step in range(STEPS)]


def train(run: Run, batches: Tensor, rates: list[float], saved: dict[str, Tensor]) -> dict[str, Any]:
    """A chaotic run adds its late weights to `saved`, rounded to bfloat16 to halve the file."""
    model = load_model(FIXTURES / "families" / run.family, **run.config)
    for name, parameter in model.named_parameters():
        parameter.requires_grad = bool(re.search(run.pattern, name))
    described = {"family": run.family, "selector": run.selector, "config": run.config}
    label = f"{run.family} {run.selector or 'all'}"
    if label not in CHAOTIC:
        return described | take_steps(model, batches, rates)

    early = {key: values[:EARLY_STEPS] for key, values in take_steps(model, batches[:SAVED_STEP], rates).items()}
    weights = {name: tensor.detach().bfloat16() for name, tensor in trained_tensors(model).items()}
    saved |= {f"{label}/{name}": tensor for name, tensor in weights.items()}
    singles = []
    for step in range(SAVED_STEP, SAVED_STEP + SINGLE_STEPS):
        model.load_state_dict(weights, strict=False)
        # The second pass over the batch shows what the update did.
        losses, norms = take_steps(model, batches[[step, step]], [PEAK_RATE, 0]).values()
        singles.append({"step": step, "rate": PEAK_RATE, "loss": losses[0], "norm": norms[0], "lossAfter": losses[1]})
    return described | early | {"singles": singles}


def main() -> None:
    torch.set_num_threads(1)
    batches, rates = text_batches(), scheduled_rates()
    saved: dict[str, Tensor] = {}
    runs = [train(run, batches, rates, saved) for run in all_runs(int(batches.flatten().mode().values))]
    folder = FIXTURES / "training"
    write_json(folder / "steps.json", {"settings": SETTINGS, "rates": rates, "batches": batches, "runs": runs})
    save_file(saved, folder / "late-weights.safetensors")


if __name__ == "__main__":
    main()
