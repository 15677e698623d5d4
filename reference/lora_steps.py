"""Writes test/fixtures/training/lora.json: how PEFT trains cptscope's new adapters, and scores its trained ones."""

import hashlib
import json
import subprocess
import tempfile
import warnings
from pathlib import Path
from typing import Any

import torch
from fixture_files import FIXTURES, ROOT, write_json
from peft import PeftModel, get_peft_model_state_dict
from probes import load_model, log_probabilities
from safetensors.torch import load_file
from torch import Tensor
from training_steps import SETTINGS, text_batches
from transformers import AutoModelForImageTextToText
from transformers.pytorch_utils import Conv1D

STEPS, PEAK_RATE = 20, 0.02
RATES = [PEAK_RATE * (1 - step / STEPS) for step in range(STEPS)]
WEIGHTS = "adapter_model.safetensors"
EVERY_MATRIX = "attention+ffn"
# One for each way of storing, fusing and naming matrices.
FAMILIES = ["llama", "qwen2", "phi3", "gpt2", "gpt-neox", "gemma4", "mixtral", "qwen3.5-moe"]
WRAPPERS = ["gemma4", "mistral3", "qwen3_5"]
# Tied and not, a head of two names, scaled embeddings with a second table, and a wrapper.
WITH_ROWS = ["families/llama", "families/gpt2", "families/gpt-neox", "families/gemma4", "wrappers/mistral3"]
ROWS = {"start": 20, "end": 90}


def last_ffn(wrapper: str) -> str:
    """Enough to try the names. Through the layers of Gemma 4's wrapper, even PyTorch's own rounding grows to 0.002."""
    config = json.loads((FIXTURES / "wrappers" / wrapper / "config.json").read_text())
    return f"ffn@{config['text_config']['num_hidden_layers'] - 1}"


def all_runs() -> list[dict[str, Any]]:
    return [
        *({"model": f"families/{name}", "selector": EVERY_MATRIX, "rank": 3, "alpha": 5} for name in FAMILIES),
        *({"model": f"wrappers/{name}", "selector": last_ffn(name), "rank": 2, "alpha": 4} for name in WRAPPERS),
        {"model": "families/gemma3", "selector": "v_proj@1+ffn@2", "rank": 1, "alpha": 0.5},
        {"model": "families/gpt2", "selector": "c_proj@1", "rank": 8, "alpha": 16},
        *({"model": model, "selector": "ffn@1", "rank": 2, "alpha": 4, "rows": ROWS} for model in WITH_ROWS),
    ]


def load_adapter(run: dict[str, Any], folder: Path, wrapped: bool = False) -> Any:
    """Fails on any warning of PEFT's, and unless it holds the file's tensors, but for those under a second name."""
    source = FIXTURES / run["model"]
    if wrapped or source.name == "mistral3":  # which AutoModelForCausalLM does not load
        base = AutoModelForImageTextToText.from_pretrained(source, dtype=torch.float32, attn_implementation="eager")
    else:
        base = load_model(source)
    linear = [
        name
        for name, module in base.named_modules()
        if isinstance(module, torch.nn.Linear | Conv1D) and (".layers." in name or ".h." in name)
    ]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        if source.name == "qwen3_5":
            warnings.filterwarnings("ignore", "(?s)(?!.*missing adapter keys).*unexpected adapter keys")
        model = PeftModel.from_pretrained(base, folder, is_trainable=True).eval()
    held, stored = get_peft_model_state_dict(model, save_embedding_layers=False), load_file(folder / WEIGHTS)
    if source.name == "qwen3_5":
        stored = {name: value for name, value in stored.items() if (".language_model." in name) == wrapped}
    assert held.keys() == stored.keys() and all(held[name].equal(stored[name]) for name in held), run
    assert run["selector"] != EVERY_MATRIX or sorted(model.targeted_module_names) == sorted(linear), run
    return model


def train(model: Any, batches: Tensor) -> dict[str, list[float]]:
    factors = [parameter for parameter in model.parameters() if parameter.requires_grad]
    betas = (SETTINGS["beta1"], SETTINGS["beta2"])
    optimizer = torch.optim.AdamW(factors, betas=betas, eps=SETTINGS["epsilon"], weight_decay=SETTINGS["weightDecay"])
    losses, norms = [], []
    for ids, rate in zip(batches, RATES, strict=False):
        loss = model(ids, labels=ids, use_cache=False).loss
        loss.backward()
        losses.append(loss.item())
        norms.append(torch.nn.utils.clip_grad_norm_(factors, SETTINGS["clip"]).item())
        optimizer.param_groups[0]["lr"] = rate
        optimizer.step()
        optimizer.zero_grad()
    return {"losses": losses, "norms": norms}


def layout_digest(folder: Path) -> str:
    """Of the config and the names that PEFT accepted, so that a test can tell that cptscope still writes those."""
    config = json.loads((folder / "adapter_config.json").read_text()) | {"base_model_name_or_path": None}
    names = sorted(load_file(folder / WEIGHTS))
    return hashlib.sha256(json.dumps([config, names], separators=(",", ":")).encode()).hexdigest()[:16]


def main() -> None:
    torch.set_num_threads(1)
    batches, runs = text_batches(), all_runs()
    with tempfile.TemporaryDirectory() as scratch:
        jobs = json.dumps([run | {"rates": RATES} for run in runs])
        subprocess.run(["npx", "tsx", "reference/lora-adapters.ts", jobs, scratch], cwd=ROOT, check=True)
        for index, run in enumerate(runs):
            start, end = (Path(scratch) / str(index) / name for name in ("start", "end"))
            run |= train(load_adapter(run, start), batches)
            with torch.no_grad():
                run["scores"] = log_probabilities(load_adapter(run, end), batches[STEPS]).sum(1)
                if run["model"] == "wrappers/qwen3_5":
                    scores = log_probabilities(load_adapter(run, end, wrapped=True), batches[STEPS]).sum(1)
                    torch.testing.assert_close(scores, run["scores"])
            run["layout"] = layout_digest(end)
    write_json(FIXTURES / "training" / "lora.json", {"rates": RATES, "runs": runs})


if __name__ == "__main__":
    main()
