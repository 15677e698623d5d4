"""What every peer shares: `script.py JOB.json OUTCOME.json`, the threads, the clock and the peak memory."""

import json
import re
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

Job = dict[str, Any]
Outcome = dict[str, Any]


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - start, result


def peak_bytes() -> int:
    """On Linux, ru_maxrss starts from what the parent held when it forked. macOS counts it in bytes."""
    if sys.platform == "linux":
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def contend(work: Callable[[Job], Outcome]) -> None:
    job_file, outcome_file = map(Path, sys.argv[1:])
    job = json.loads(job_file.read_text(encoding="utf-8"))
    torch.set_num_threads(job["threads"])
    outcome = work(job)
    outcome_file.write_text(json.dumps(outcome | {"peakBytes": peak_bytes()}, allow_nan=False))
