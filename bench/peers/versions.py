"""Names the peers' software."""

import platform
import re
from importlib.metadata import version

import torch
from contender import Job, Outcome, contend


def describe(_: Job) -> Outcome:
    packages = {name: version(name) for name in ("torch", "transformers", "lm_eval", "safetensors")}
    blas = ", ".join(re.findall(r"BLAS_INFO=(\w+)", torch.__config__.show()))
    kernels = f"{blas}, {torch.backends.cpu.get_cpu_capability()}"
    return {"details": {"python": platform.python_version(), **packages, "torch kernels": kernels}}


if __name__ == "__main__":
    contend(describe)
