"""Writes test/fixtures/layouts: tiny models as PyTorch, transformers and PEFT save them.

`merged/` and `torch/expected.safetensors` hold the float32 values that reading must give.
Run from the repository root: python reference/layouts.py
"""

import json
import os
import shutil
import zipfile
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, GPT2Config, LlamaConfig, MixtralConfig, Qwen3MoeConfig

ROOT = Path("test/fixtures/layouts")
VOCABULARY = 11
ALL_LINEAR = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]

# Name: base, vocabulary size in training, and LoraConfig settings.
ADAPTERS: dict[str, tuple[str, int, dict[str, Any]]] = {
    "lora": ("llama", VOCABULARY, {"target_modules": ALL_LINEAR}),
    "rslora": ("llama", VOCABULARY, {"target_modules": ["q_proj", "v_proj"], "use_rslora": True}),
    "patterns": (
        "llama",
        VOCABULARY,
        {
            "target_modules": ["q_proj", "up_proj"],
            "rank_pattern": {"layers.1.mlp.up_proj": 5, "proj": 7},
            "alpha_pattern": {r"^model\.layers\.0\..*q_proj": 1, "q_proj": 20},
        },
    ),
    "embedding": ("llama", VOCABULARY, {"target_modules": ["embed_tokens", "lm_head"]}),
    "saved": ("llama", 14, {"target_modules": ["up_proj"], "modules_to_save": ["embed_tokens", "lm_head", "norm"]}),
    "resized": ("llama", 14, {"target_modules": ["up_proj"]}),
    "tied-embedding": ("tied", VOCABULARY, {"target_modules": ["embed_tokens"]}),
    "tied-head": ("tied", VOCABULARY, {"target_modules": ["lm_head"]}),
    "tied-saved": ("tied", VOCABULARY, {"target_modules": ["up_proj"], "modules_to_save": ["embed_tokens"]}),
    "tied-resized": ("tied", 14, {"target_modules": ["embed_tokens"]}),
    "kept-tied-lora": ("tied", VOCABULARY, {"target_modules": ["embed_tokens"], "ensure_weight_tying": True}),
    "kept-tied-saved": (
        "tied",
        VOCABULARY,
        {"target_modules": ["up_proj"], "modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
    ),
    "conv1d": ("gpt2", VOCABULARY, {"target_modules": ["c_attn", "c_proj", "lm_head"], "bias": "lora_only"}),
    "dora": ("llama", VOCABULARY, {"target_modules": [*ALL_LINEAR, "embed_tokens"], "use_dora": True}),
    "dora-conv1d": ("gpt2", VOCABULARY, {"target_modules": ["c_attn"], "use_dora": True}),
    "tokens": ("llama", VOCABULARY, {"target_modules": ["up_proj"], "trainable_token_indices": [5, 2]}),
    "tied-tokens": ("tied", VOCABULARY, {"target_modules": ["up_proj"], "trainable_token_indices": [5, 2]}),
}

EXPERTS = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]
# By target_parameters. In Mixtral's base the experts' first matrix is square, so its shape tells nothing.
EXPERT_ADAPTERS: dict[str, tuple[str, dict[str, Any]]] = {
    "experts": ("qwen3-moe", {"target_modules": ["q_proj"], "target_parameters": EXPERTS}),
    "experts-down": ("qwen3-moe", {"target_modules": ["q_proj"], "target_parameters": EXPERTS[1:]}),
    "experts-router": (
        "mixtral",
        {
            "target_modules": ["q_proj"],
            "target_parameters": [EXPERTS[0], "mlp.gate.weight"],
            "rank_pattern": {"gate_up_proj": 2},
        },
    ),
}


def save_floats(tensors: dict[str, torch.Tensor], path: Path) -> None:
    save_file({name: value.detach().float().contiguous().clone() for name, value in tensors.items()}, path)


def randomise(model: torch.nn.Module) -> None:
    for parameter in model.parameters():
        if parameter.requires_grad:
            torch.nn.init.normal_(parameter, std=0.3)


def write_bases() -> None:
    sizes: dict[str, Any] = {"vocab_size": VOCABULARY, "bos_token_id": 0, "eos_token_id": 0}
    llama = sizes.copy()
    llama.update(hidden_size=4, intermediate_size=7, num_hidden_layers=2, num_attention_heads=2)
    configs = {
        "llama": LlamaConfig(**llama, num_key_value_heads=1),
        "tied": LlamaConfig(**{**llama, "num_hidden_layers": 1}, tie_word_embeddings=True),
        "gpt2": GPT2Config(n_embd=4, n_layer=1, n_head=2, n_positions=VOCABULARY, **sizes),
    }
    for name, config in configs.items():
        model = AutoModelForCausalLM.from_config(config)
        randomise(model)
        model.save_pretrained(ROOT / name)
        if name == "llama":
            model.save_pretrained(ROOT / "sharded", max_shard_size=900)


def write_torch_files() -> None:
    folder = ROOT / "torch"
    folder.mkdir()
    storage = torch.randn(6, 10)
    module = torch.nn.Module()
    views = {
        "whole": storage,
        "same": storage,
        "offset": storage[2:5],
        "columns": storage[1:, 3:8:2],
        "transposed": storage.t(),
        "permuted": torch.randn(2, 3, 5).bfloat16().permute(2, 0, 1),
        "half": torch.randn(9).half()[1:],
        "scalar": torch.tensor(2.5),
    }
    for name, view in views.items():
        module.register_buffer(f"{name}_view", view)
    state = module.state_dict()
    state["parameter"] = torch.nn.Parameter(torch.randn(3))
    save_floats(state, folder / "expected.safetensors")
    state["h.0.attn.bias"] = torch.ones(2, 2, dtype=torch.bool)
    torch.save(state, folder / "zip.bin")
    torch.save(state, folder / "protocol4.bin", pickle_protocol=4)
    # This format names storages by memory address, so its bytes differ from run to run.
    torch.save(state, folder / "legacy.bin", _use_new_zipfile_serialization=False)
    # With the limit lowered, every size and position takes the form that those past 4 GiB take.
    with (
        zipfile.ZipFile(folder / "zip.bin") as source,
        mock.patch("zipfile.ZIP64_LIMIT", 0),
        zipfile.ZipFile(folder / "zip64.bin", "w") as target,
    ):
        for member in source.namelist():
            target.writestr(zipfile.ZipInfo(member), source.read(member))
    torch.save({"weight": torch.zeros(2).to(torch.float8_e4m3fn)}, folder / "float8.bin")
    torch.save({"weight": storage, "hook": os.getcwd}, folder / "global.bin")
    torch.save({"state_dict": {"weight": storage}}, folder / "nested.bin")
    torch.save({"weight": torch.zeros(1).expand(2**20, 2**20)}, folder / "expanded.bin")


def write_sharded_bin() -> None:
    folder = ROOT / "sharded-bin"
    folder.mkdir()
    shutil.copy(ROOT / "tied/config.json", folder)
    state = load_file(ROOT / "tied/model.safetensors")
    weight_map = {name: f"pytorch_model-0000{1 + ('mlp' in name)}-of-00002.bin" for name in state}
    for shard in set(weight_map.values()):
        torch.save({name: state[name] for name in state if weight_map[name] == shard}, folder / shard)
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": weight_map}))


def write_rounding() -> None:
    """Both sides of, and exactly on, the midpoints between neighbouring values of each narrow type."""
    tensors = {}
    for name, dtype in {"F16": torch.float16, "BF16": torch.bfloat16}.items():
        below = torch.cat([torch.arange(4), torch.tensor([1023, 1024]), torch.randint(0, 0x7BFF, (40,))]).short()
        middle = (below.view(dtype).double() + (below + 1).view(dtype).double()).div(2).float()
        edges = torch.tensor([0, 1e-45, 65504, 65519.99, 65520, 3.4e38, torch.inf])
        values = torch.cat([middle, middle.nextafter(middle * 2), middle.nextafter(middle / 2), edges])
        tensors[f"{name}.exact"] = torch.cat([values, -values])
        tensors[f"{name}.stored"] = tensors[f"{name}.exact"].to(dtype)
        tensors[f"{name}.rounded"] = tensors[f"{name}.stored"].float()
    save_file(tensors, ROOT / "rounding.safetensors")


def write_adapter(name: str, base: str, vocabulary: int, settings: dict[str, Any]) -> None:
    folder = ROOT / "adapters" / name
    model = AutoModelForCausalLM.from_pretrained(ROOT / base)
    if vocabulary != VOCABULARY:
        model.resize_token_embeddings(vocabulary, mean_resizing=False)
    adapted = get_peft_model(model, LoraConfig(r=3, lora_alpha=5, **settings)).eval()
    randomise(adapted)
    adapted.save_pretrained(str(folder), safe_serialization=name != "rslora")
    tokens = torch.arange(VOCABULARY)[None]
    logits = adapted(tokens).logits

    # merge_and_unload would write an update to one of two tied weights into both, unlike the model that was trained.
    for module in (model.get_input_embeddings(), model.get_output_embeddings()):
        layer = getattr(module, "base_layer", module)
        if isinstance(layer, (torch.nn.Linear, torch.nn.Embedding)):
            layer.weight = torch.nn.Parameter(layer.weight.clone())
    merged = adapted.merge_and_unload()
    torch.testing.assert_close(merged(tokens).logits, logits)
    save_floats(merged.state_dict(), ROOT / "merged" / f"{name}.safetensors")

    settle_config(folder, base)


def settle_config(folder: Path, base: str) -> None:
    config = json.loads((folder / "adapter_config.json").read_text())
    config["base_model_name_or_path"] = f"../../{base}"
    for key in ("target_modules", "target_parameters"):
        config[key] = config[key] and sorted(config[key])
    (folder / "adapter_config.json").write_text(json.dumps(config))


def write_expert_adapters() -> None:
    """Each with the whole model that PEFT merges it to, in `merged/`."""
    sizes: dict[str, Any] = {"vocab_size": VOCABULARY, "hidden_size": 4, "num_hidden_layers": 1}
    sizes.update(num_attention_heads=2, num_key_value_heads=1, num_experts_per_tok=2)
    configs = {
        "qwen3-moe": Qwen3MoeConfig(**sizes, num_experts=4, moe_intermediate_size=5),
        "mixtral": MixtralConfig(**sizes, num_local_experts=4, intermediate_size=2),
    }
    for name, config in configs.items():
        model = AutoModelForCausalLM.from_config(config)
        randomise(model)
        model.save_pretrained(ROOT / name)
    for name, (base, settings) in EXPERT_ADAPTERS.items():
        model = AutoModelForCausalLM.from_pretrained(ROOT / base)
        adapted = get_peft_model(model, LoraConfig(r=3, lora_alpha=5, **settings))
        randomise(adapted)
        adapted.save_pretrained(str(ROOT / "expert-adapters" / name))
        settle_config(ROOT / "expert-adapters" / name, base)
        adapted.merge_and_unload().save_pretrained(ROOT / "merged" / name)


def write_value_head() -> None:
    """As TRL's wrapper saves itself, and as a trainer saves that wrapper's state."""
    state = load_file(ROOT / "llama/model.safetensors")
    head = {f"v_head.summary.{name}": value for name, value in torch.nn.Linear(4, 1).state_dict().items()}
    for name, prefix in {"value-head": "", "value-head-wrapped": "pretrained_model."}.items():
        (ROOT / name).mkdir()
        shutil.copy(ROOT / "llama/config.json", ROOT / name)
        save_floats({prefix + key: value for key, value in state.items()} | head, ROOT / name / "model.safetensors")


def main() -> None:
    torch.manual_seed(0)
    shutil.rmtree(ROOT, ignore_errors=True)
    (ROOT / "merged").mkdir(parents=True)
    write_bases()
    write_torch_files()
    write_sharded_bin()
    write_rounding()
    for name, (base, vocabulary, settings) in ADAPTERS.items():
        write_adapter(name, base, vocabulary, settings)
    write_expert_adapters()
    write_value_head()
    for unused in [*ROOT.rglob("README.md"), *ROOT.rglob("generation_config.json")]:
        unused.unlink()


if __name__ == "__main__":
    main()
