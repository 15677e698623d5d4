"""One process of `cptscope train --executor torchrun`.

The TypeScript side owns the tokens, the schedule, the logs and the checkpoints. It sends one JSON command to a line on
the standard input of rank 0, which passes it to every rank and answers on standard output. The end of that input stops
all ranks, so that workers do not outlive a killed run.
"""

import base64
import json
import math
import os
import resource
import sys
from collections.abc import Iterable, Mapping
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import torch
import torch.distributed as dist
import transformers
from safetensors import safe_open
from safetensors.torch import save_file
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor
from torch.utils.checkpoint import checkpoint

Message = dict[str, Any]

REPLY_MARK = "cptscope-reply "
MOMENTS = ("exp_avg", "exp_avg_sq")
FILE_BYTES = 2 * 2**30
# Between two commands the other side may be tokenizing billions of tokens.
COMMAND_TIMEOUT = timedelta(days=7)
# During a collective, rank 0 may be writing a file to a slow disk.
COLLECTIVE_TIMEOUT = timedelta(hours=1)


def add_factors(module: Any, rank: int, scale: float) -> None:
    """LoRA, under the names that PEFT stores. GPT-2's Conv1D holds its weight as [inputs, outputs]."""
    outputs, inputs = module.weight.shape if isinstance(module, torch.nn.Linear) else module.weight.T.shape
    module.lora_A = torch.nn.Linear(inputs, rank, bias=False, device="meta")
    module.lora_B = torch.nn.Linear(rank, outputs, bias=False, device="meta")
    module.register_forward_hook(lambda own, given, result: result + own.lora_B(own.lora_A(given[0]) * scale))


def empty_model(folder: str) -> Any:
    """In float32 and, like the built-in trainer, with no dropout or other noise. Parameters take no memory yet."""
    config = transformers.AutoConfig.from_pretrained(folder)
    for key, value in config.to_dict().items():
        if key.endswith(("dropout", "pdrop", "jitter_noise")) and isinstance(value, float):
            setattr(config, key, 0.0)
    # Fused attention leaves out Gemma 2's cap on the scores.
    attention = "eager" if getattr(config, "attn_logit_softcapping", None) else "sdpa"

    # Some buffers, such as the rotary frequencies, are in no file, and so must be made for real.
    def without_values(_module: Any, _name: str, value: Any) -> Any:
        return value if value.is_meta else torch.nn.Parameter(value.to("meta"))

    with torch.nn.modules.module.register_module_parameter_registration_hook(without_values):
        model = transformers.AutoModelForCausalLM.from_config(
            config, dtype=torch.float32, attn_implementation=attention
        )
    return model.train()


def read_shards(folder: str, targets: Mapping[str, torch.Tensor]) -> None:
    """The files hold whole tensors, so any number of ranks can read them. Each reads only its own rows."""
    lacking = set(targets)
    for path in Path(folder).glob("*.safetensors"):
        for name in lacking.intersection(safe_open(path, "pt").keys()):
            # Opened anew, since the pages of a mapped file stay in memory until it is closed.
            with safe_open(path, "pt") as file, torch.no_grad():
                target = targets[name]
                if not isinstance(target, DTensor):  # a buffer, which every rank holds whole
                    target.copy_(file.get_tensor(name))
                elif len(own := target.to_local()):
                    first = dist.get_rank() * math.ceil(len(target) / dist.get_world_size())
                    own.copy_(file.get_slice(name)[first : first + len(own)])
            lacking.remove(name)
    if lacking:
        raise KeyError(f"{folder} lacks {min(lacking)}")


class Worker:
    def __init__(self, job: Message, device: torch.device) -> None:
        self.device = device
        self.clip: float = job["clip"]
        self.micro_batch: int = job["microBatch"]
        self.replay_weight: float = job["replayWeight"]
        self.model = empty_model(job["model"])
        if lora := job.get("lora"):
            for name in lora["matrices"]:
                module = self.model.get_submodule(name.removesuffix(".weight"))
                add_factors(module, lora["rank"], lora["alpha"] / lora["rank"])

        def parameter(name: str) -> Any:
            # Versions of transformers differ in what they call GPT-NeoX's head.
            return self.model.get_output_embeddings().weight if name == job["head"] else self.model.get_parameter(name)

        self.model.requires_grad_(False)
        for name in job["trained"]:
            parameter(name).requires_grad_(True)
        # Master weights, summed gradients and moments stay float32. So must OLMo's rotary tables, a layer's input.
        precision = MixedPrecisionPolicy(getattr(torch, job["precision"]), torch.float32, cast_forward_inputs=False)
        mesh = init_device_mesh(device.type, (dist.get_world_size(),))
        for layer in self.model.get_submodule(job["layers"]):
            # Inside FSDP's hooks, which must not run again when the layer is recomputed.
            layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)
            fully_shard(layer, mesh=mesh, mp_policy=precision)
        fully_shard(self.model, mesh=mesh, mp_policy=precision)
        buffers = dict(self.model.named_buffers())
        self.model.to_empty(device=device)
        for name, values in buffers.items():
            self.model.get_buffer(name).copy_(values)
        stored = {name: self.model.get_buffer(name) if name in buffers else parameter(name) for name in job["tensors"]}
        read_shards(job["model"], stored)

        self.trained = {name: parameter(name) for name in job["trained"]}
        decaying = set(job["decaying"])
        groups = [
            {"params": [value for name, value in self.trained.items() if (name in decaying) == decays]}
            | {"weight_decay": job["weightDecay"] * decays}
            for decays in (True, False)
        ]
        self.optimizer = torch.optim.AdamW(groups, betas=(job["beta1"], job["beta2"]), eps=job["epsilon"])

    def step(self, command: Message) -> Message:
        windows = torch.tensor(command["windows"], device=self.device)  # [batch, window]
        ranks = dist.get_world_size()
        targets = windows[:, 1:].numel()
        own = windows[dist.get_rank() :: ranks]
        loss = torch.zeros((), device=self.device)
        for first in range(0, math.ceil(len(windows) / ranks), self.micro_batch):
            # Every rank must make every pass, so one that has run out of windows makes it with no weight.
            ids, weight = (own[first : first + self.micro_batch], 1.0) if first < len(own) else (windows[:1], 0.0)
            logits = self.model(input_ids=ids, use_cache=False).logits[:, :-1].float()
            nats = torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten(), reduction="sum")
            share = nats * (weight / targets)
            (share * ranks).backward()  # FSDP averages over ranks
            loss += share.detach()
        most_tokens = self.micro_batch * windows.shape[1]
        replay_nats = self.replay(command["samples"], most_tokens, self.replay_weight * ranks / targets)
        dist.all_reduce(loss)
        dist.all_reduce(replay_nats)
        norm = whole(torch.nn.utils.clip_grad_norm_(self.trained.values(), self.clip))
        results = {"loss": loss, "gradientNorm": norm, "replayNats": replay_nats}
        if all(value.isfinite() for value in results.values()):
            for group in self.optimizer.param_groups:
                group["lr"] = command["learningRate"]
            self.optimizer.step()
        self.optimizer.zero_grad()
        return {name: finite_or_none(value) for name, value in results.items()} | {"peakMemory": self.peak_memory()}

    def replay(self, samples: list[dict[str, str]], most_tokens: int, weight: float) -> torch.Tensor:
        """Adds the gradient of KL to the base, by the samples' soft targets, and gives this rank's sum of it."""

        def values_of(text: str, dtype: torch.dtype) -> torch.Tensor:
            return torch.frombuffer(bytearray(base64.b64decode(text)), dtype=dtype)

        ranks = dist.get_world_size()
        # Sorted, so that a pass holds little padding.
        ordered = sorted(((values_of(own["ids"], torch.int32), own) for own in samples), key=lambda own: -len(own[0]))
        total = torch.zeros((), device=self.device)
        while ordered:
            count = ranks * max(1, most_tokens // len(ordered[0][0]))
            taken, ordered = ordered[:count], ordered[count:]
            own = taken[dist.get_rank() :: ranks]
            rows, tokens, shares, base_nats = [], [], [], 0.0
            # Padding comes after a sample, where causal attention never looks.
            ids = torch.nn.utils.rnn.pad_sequence([text for text, _ in own or taken[:1]], batch_first=True)
            for place, (text, sample) in enumerate(own or taken[:1]):
                nats = values_of(sample["nats"], torch.float32)  # [scored]
                rows.append(place * ids.shape[1] + torch.arange(len(text) - 1 - len(nats), len(text) - 1))
                tokens.append(values_of(sample["tokens"], torch.int32).view(len(nats), -1).long())
                shares.append(values_of(sample["shares"], torch.float32).view(len(nats), -1))
                base_nats += nats.sum().item()
            row, token, share = (torch.cat(parts).to(self.device) for parts in (rows, tokens, shares))
            logits = self.model(input_ids=ids.long().to(self.device), use_cache=False).logits.flatten(0, 1)[row]
            divergence = -(logits.float().log_softmax(-1).gather(1, token) * share).sum() - base_nats
            divergence = divergence * bool(own)  # a rank with no sample still makes the pass
            (divergence * weight).backward()
            total += divergence.detach()
        return total

    def save_weights(self, command: Message) -> Message:
        write_gathered(self.trained.items(), Path(command["folder"]), "weights")
        return {}

    def save_optimizer(self, command: Message) -> Message:
        state = self.optimizer.state
        moments = ((f"{name}.{kind}", state[value][kind]) for name, value in self.trained.items() for kind in MOMENTS)
        write_gathered(moments, Path(command["folder"]), "optimizer")
        return {}

    def restore_optimizer(self, command: Message) -> Message:
        state = self.optimizer.state
        for value in self.trained.values():
            state[value] = {"step": torch.tensor(float(command["step"]))} | {
                k: torch.zeros_like(value) for k in MOMENTS
            }
        moments = {f"{name}.{kind}": state[value][kind] for name, value in self.trained.items() for kind in MOMENTS}
        read_shards(command["folder"], moments)
        return {}

    def peak_memory(self) -> int:
        if self.device.type == "cuda":
            return torch.cuda.max_memory_allocated(self.device)
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def whole(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def finite_or_none(value: torch.Tensor) -> float | None:
    return value.item() if value.isfinite() else None


def write_gathered(tensors: Iterable[tuple[str, torch.Tensor]], folder: Path, stem: str) -> None:
    """Every rank takes part. Rank 0 holds one file's tensors at a time."""
    held: dict[str, torch.Tensor] = {}
    files = 0

    def flush() -> None:
        nonlocal files
        files += 1
        path = folder / f"{stem}-{files:05}.safetensors"
        save_file(held, path)
        with path.open("rb") as file:
            os.fsync(file.fileno())
        held.clear()

    for name, tensor in tensors:
        gathered = whole(tensor.detach())
        if dist.get_rank() == 0:
            held[name] = gathered.cpu().contiguous()
            if sum(value.nbytes for value in held.values()) >= FILE_BYTES:
                flush()
    if held:
        flush()


def start_log(folder: Path) -> TextIO:
    """NCCL warns on standard output, which torchrun would drop. Gives the stream for replies."""
    replies = os.fdopen(os.dup(1), "w")
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / f"node-{os.environ['GROUP_RANK']}-worker-{os.environ['LOCAL_RANK']}.log").open("ab") as log:
        for descriptor in (1, 2):
            os.dup2(log.fileno(), descriptor)
    return replies


def main() -> None:
    replies = start_log(Path(sys.argv[2]))
    transformers.logging.disable_progress_bar()
    on_gpu = sys.argv[1] == "cuda"
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else "cpu")
    if on_gpu:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if on_gpu else "gloo", timeout=COLLECTIVE_TIMEOUT)
    commands = dist.new_group(backend="gloo", timeout=COMMAND_TIMEOUT)

    def receive() -> Message | None:
        line = [sys.stdin.readline() if dist.get_rank() == 0 else ""]
        dist.broadcast_object_list(line, src=0, group=commands)
        return json.loads(line[0]) if line[0].endswith("\n") else None

    def reply(message: Message) -> None:
        # The other side may remove the files that a command has read as soon as it is answered.
        dist.barrier(group=commands)
        if dist.get_rank() == 0:
            print(f"\n{REPLY_MARK}{json.dumps(message)}", file=replies, flush=True)

    if job := receive():
        worker = Worker(job, device)
        reply({})
        while command := receive():
            reply(getattr(worker, command["action"])(command))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
