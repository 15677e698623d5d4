"""What transformers makes of published configs, built on the meta device so that no weights are needed.

    python reference/published_configs.py
    python reference/published_configs.py --add NAME CONFIG_FILE SOURCE

test/fixtures/published-configs.json is both input and output. These keys of each model are kept:

    name, source   which model it is, and where its config was found: most are copies, and some only restate a file
    config         its config.json, without its quantization, and with the vision and audio settings left empty

These are written anew:

    saved          the config as this version of transformers saves it, and so as a trained checkpoint has it
    settings       those of the whole text model, named as in cptscope's `Architecture`
    tensors        the shapes of the tensors outside the layers, without a tied head
    kinds          the distinct layers: their settings, the shapes of their tensors, and which are never trained
    layers         for each layer, its index in kinds
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import torch
from fixture_files import FIXTURES, rounded, write_lines
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

FIXTURE = FIXTURES / "published-configs.json"

Json = dict[str, Any]


def text_settings(config: Json) -> Json:
    kept = {key: value for key, value in config.items() if key != "quantization_config"}
    return kept | {key: {} for key in ("vision_config", "audio_config") if config.get(key)}


def build(published: Json) -> tuple[Any, Json]:
    """The model, and its saved config. A wrapper is built whole, since it decides whether the head is tied."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "config.json")
        path.write_text(json.dumps(published))
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        config.save_pretrained(folder)
        saved = text_settings(json.loads(path.read_text()))
    auto_class = AutoModelForImageTextToText if "text_config" in published else AutoModelForCausalLM
    with torch.device("meta"):
        return auto_class.from_config(config, trust_remote_code=False), saved


def shapes_of(module: Any) -> dict[str, list[int]]:
    return {name: list(tensor.shape) for name, tensor in module.state_dict().items()}


def rope_of(decoder: Any, layer_type: str | None) -> Json:
    # Built again off the meta device, where its frequencies have values.
    rotary = type(decoder.rotary_emb)(decoder.config)
    prefix = "" if hasattr(rotary, "inv_freq") else f"{layer_type}_"
    rope = {
        "frequencies": getattr(rotary, f"{prefix}inv_freq").tolist(),
        "amplitude": getattr(rotary, f"{prefix}attention_scaling"),
    }
    parameters = decoder.config.rope_parameters
    original = parameters.get("original_max_position_embeddings")
    if rotary.rope_type == "longrope":
        # A call with a position past the limit switches its frequencies.
        rotary(torch.zeros(1), torch.tensor([[original]]))
        rope["long"] = {"after": original, "frequencies": rotary.inv_freq.tolist()}
    if "llama_4_scaling_beta" in parameters:
        rope["growth"] = {"rate": parameters["llama_4_scaling_beta"], "every": original}
    return rope


def attention_settings(decoder: Any, index: int) -> Json:
    config, attention = decoder.config, decoder.layers[index].self_attn
    # The families of Mistral and Phi read the window from the config at each call.
    window = getattr(attention, "sliding_window", getattr(config, "sliding_window", None))
    # Cohere 2 rotates only where it has a window.
    rotates = window is not None if config.model_type == "cohere2" else getattr(attention, "use_rope", True)
    layer_types = getattr(config, "layer_types", None)
    settings = {
        "window": window,
        "rope": rope_of(decoder, layer_types[index] if layer_types else None) if rotates else None,
        "attentionScale": attention.scaling,
        "headSize": attention.head_dim,
        "queriesPerKey": attention.num_key_value_groups,
    }
    if getattr(attention, "is_kv_shared_layer", False):
        settings["keysFrom"] = max(
            at
            for at, layer in enumerate(decoder.layers[:index])
            if layer.self_attn.store_full_length_kv and layer.self_attn.layer_type == attention.layer_type
        )
    return settings


def describe_layer(decoder: Any, index: int) -> Json:
    layer = decoder.layers[index]
    tensors = shapes_of(layer)
    return {
        "attention": attention_settings(decoder, index) if hasattr(layer, "self_attn") else None,
        "tensors": tensors,
        "fixed": sorted(name for name, _ in layer.named_buffers() if name in tensors),
    }


def model_settings(model: Any) -> Json:
    decoder = model.get_decoder()
    config, first, norm = decoder.config, decoder.layers[0], decoder.norm
    settings = {
        "modelType": config.model_type,
        "tied": model.get_output_embeddings().weight is model.get_input_embeddings().weight,
        "maxPositions": config.max_position_embeddings,
        "normEpsilon": norm.eps if hasattr(norm, "eps") else norm.variance_epsilon,
        "logitSoftcap": getattr(config, "final_logit_softcapping", None),
    }
    if hasattr(model, "logit_scale"):
        settings["logitScale"] = model.logit_scale
    if (delta := getattr(first, "linear_attn", None)) is not None:
        settings["delta"] = {
            "keyHeads": delta.num_k_heads,
            "valueHeads": delta.num_v_heads,
            "keySize": delta.head_k_dim,
            "valueSize": delta.head_v_dim,
            "taps": delta.conv_kernel_size,
        }
    if (router := getattr(first.mlp, "gate", None)) is not None:
        # Of these routers, only Qwen3's can leave the shares as they are.
        normalizes = getattr(router, "norm_topk_prob", True)
        settings["experts"] = {"count": router.num_experts, "picks": router.top_k, "normalizes": normalizes}
    return settings


def describe(name: str, source: str, config: Json) -> Json:
    model, saved = build(config)
    decoder, settings = model.get_decoder(), model_settings(model)
    tensors = {key: shape for key, shape in shapes_of(decoder).items() if not key.startswith("layers.")}
    if not settings["tied"]:
        tensors["lm_head.weight"] = list(model.get_output_embeddings().weight.shape)
    layers = [rounded(describe_layer(decoder, index)) for index in range(len(decoder.layers))]
    kinds = [layer for index, layer in enumerate(layers) if layer not in layers[:index]]
    return {
        "name": name,
        "source": source,
        "config": config,
        "saved": saved,
        "settings": settings,
        "tensors": tensors,
        "kinds": kinds,
        "layers": [kinds.index(layer) for layer in layers],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--add", nargs=3, metavar=("NAME", "CONFIG_FILE", "SOURCE"), help="or replace one of that name")
    options = parser.parse_args()
    inputs = {entry["name"]: (entry["source"], entry["config"]) for entry in json.loads(FIXTURE.read_bytes())}
    if options.add:
        name, file, source = options.add
        inputs[name] = (source, text_settings(json.loads(Path(file).read_bytes())))
    # Not through compact_json, which would round the configs.
    lines = [json.dumps(describe(name, *rest), separators=(",", ":")) for name, rest in inputs.items()]
    write_lines(FIXTURE, ["[", ",\n".join(lines), "]"])


if __name__ == "__main__":
    main()
