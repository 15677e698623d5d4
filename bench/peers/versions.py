"""Names the peers' software."""

import platform
import re
from importlib.metadata import version
from importlib.util import find_spec

import torch
from contender import Job, Outcome, contend


def describe(job: Job) -> Outcome:
    names = ("torch", "transformers", "lm_eval", "safetensors")
    packages = {name: version(name) if find_spec(name) else "missing" for name in names}
    blas = ", ".join(re.findall(r"BLAS_INFO=(\w+)", torch.__config__.show()))
    kernels = f"{blas}, {torch.backends.cpu.get_cpu_capability()}"
    gpu = {"gpu": torch.cuda.get_device_name(job["device"])} if job["device"].startswith("cuda") else {}
    return {"details": {"python": platform.python_version(), **packages, "torch kernels": kernels, **gpu}}


if __name__ == "__main__":
    contend(describe)
