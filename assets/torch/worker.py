"""Holds cptscope's buffers on one device and runs its graphs there. It knows nothing of models, measures or formats.

Messages come on standard input and answers go to standard output, each as two lengths, a JSON header and raw bytes.
Only start, mark, usage and read are answered. After a failure the worker names it and ends.
"""

import ctypes
import json
import math
import os
import platform
import resource
import signal
import struct
import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import torch
from operators import DTYPES, Operator, operators
from torch import Tensor

Message = dict[str, Any]

OLDEST_TORCH = (2, 6)
LENGTHS = struct.Struct("<II")
PIECE_BYTES = 2**23
MOST_READERS = 12


class Failure(Exception):
    def __init__(self, kind: str, text: str) -> None:
        super().__init__(text)
        self.kind = kind


class Loading(NamedTuple):
    values: Tensor
    reads: list[Future[None]]
    is_narrow: bool

    def finish(self) -> Tensor:
        for read in self.reads:
            read.result()
        return self.values


class Program:
    def __init__(self, message: Message, table: dict[str, Operator]) -> None:
        self.inputs: list[str] = message["inputs"]
        self.outputs: list[str] = list(message["outputs"].values())
        self.constants: dict[str, Any] = message["constants"]
        nodes = message["nodes"]
        last_use = {name: index for index, node in enumerate(nodes) for name in (*node["outputs"], *node["inputs"])}
        finished: list[list[str]] = [[] for _ in nodes]
        for name, index in last_use.items():
            if name not in self.outputs:
                finished[index].append(name)
        self.steps = [
            (table[node["operator"]], node["attributes"], node["inputs"], node["outputs"], own)
            for node, own in zip(nodes, finished, strict=True)
        ]
        self.sums = {node["outputs"][0] for node in nodes if node["operator"] == "Add"} & {*self.outputs}

    def run(self, inputs: list[Tensor], targets: list[Tensor | None]) -> list[Tensor]:
        """An output with a target is written there."""
        values = self.constants | dict(zip(self.inputs, inputs, strict=True))
        places = {name: target for name, target in zip(self.outputs, targets, strict=True) if target is not None}
        # The residual stream and the sums of gradients end in an Add, which so needs no copy.
        in_place, value_of = self.sums & places.keys(), values.__getitem__
        for operator, attributes, taken, names, finished in self.steps:
            if names[0] in in_place and values[taken[0]].dtype is torch.float32:
                result = torch.add(*map(value_of, taken), out=places[names[0]])
            else:
                result = operator(attributes, *map(value_of, taken))
            if type(result) is Tensor:
                values[names[0]] = result
            else:
                values.update(zip(names, result, strict=True))
            for name in finished:
                del values[name]
        for name, target in places.items():
            if values[name] is not target:
                target.copy_(values[name])
        return [values[name] for name in self.outputs]


class Worker:
    def __init__(self) -> None:
        self.buffers: dict[int, Tensor | Loading] = {}
        self.programs: dict[int, Program] = {}
        self.of_reader = threading.local()
        self.payload = bytearray()
        self.payload_used = 0

    def start(self, message: Message) -> Message:
        if tuple(int(part) for part in torch.__version__.split(".")[:2]) < OLDEST_TORCH:
            raise Failure("version", torch.__version__)
        self.device = torch.device(message["device"])
        self.precision: torch.dtype = getattr(torch, message["precision"])
        self.operators = operators(self.precision)
        torch.set_num_threads(message["threads"])
        self.readers = ThreadPoolExecutor(min(MOST_READERS, max(2, message["threads"])))
        torch.set_grad_enabled(False)
        torch.set_float32_matmul_precision("highest")
        torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
        torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
        # cuDNN's attention, which an H100 prefers, builds a plan for each new shape, and ours change with each block.
        torch.backends.cuda.enable_cudnn_sdp(False)
        gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
        devices = ["cpu", *gpus, *(["mps"] if torch.backends.mps.is_available() else [])]
        name, free = self.describe_device(devices)
        versions = {"python": platform.python_version(), "torch": torch.__version__}
        return versions | {"name": name, "freeBytes": free, "devices": devices}

    def describe_device(self, devices: list[str]) -> tuple[str, int]:
        """Its name, and its free memory."""
        wanted = f"cuda:{self.device.index or 0}" if self.device.type == "cuda" else self.device.type
        if wanted not in devices:
            raise Failure(
                "device", f"it sees {', '.join(devices)}, and not {self.device} (version {torch.__version__})"
            )
        if self.device.type == "cuda":
            torch.cuda.set_device(wanted)
            return torch.cuda.get_device_name(wanted), torch.cuda.mem_get_info(wanted)[0]
        if self.device.type == "mps":
            return "Apple GPU", torch.mps.recommended_max_memory()
        return torch.backends.cpu.get_cpu_capability(), 0

    def tensor(self, reference: list[int] | Message) -> Tensor:
        """A buffer, some rows of one, or the next array in the message's bytes."""
        if isinstance(reference, dict):
            dtype = DTYPES[reference["dtype"]]
            start, size = self.payload_used, math.prod(reference["shape"]) * dtype.itemsize
            self.payload_used += size
            data = self.payload[start : start + size]
            values = torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)
            # Most operators index only by int64.
            return self.to_device(values.view(reference["shape"]).to(torch.int64 if dtype == torch.int32 else dtype))
        buffer = self.buffers[reference[0]]
        if isinstance(buffer, Loading):
            buffer = self.buffers[reference[0]] = self.narrowed(self.to_device(buffer.finish()), buffer.is_narrow)
        # A view costs as much as a small operator.
        is_whole = len(reference) == 1 or reference[2] - reference[1] == buffer.shape[0]
        return buffer if is_whole else buffer[reference[1] : reference[2]]

    def to_device(self, values: Tensor) -> Tensor:
        # CUDA has taken its own copy of pageable memory when this returns, so it need not wait for earlier work.
        return values.to(self.device, non_blocking=self.device.type == "cuda")

    def narrowed(self, values: Tensor, is_narrow: bool | None) -> Tensor:
        return values.to(self.precision) if is_narrow else values

    def load(self, message: Message) -> Loading:
        """Several threads read the pieces. On CUDA they send them too, beside the arithmetic."""
        is_direct = self.device.type == "cuda"
        values = torch.empty(
            message["shape"], dtype=DTYPES[message["dtype"]], device=self.device if is_direct else None
        )
        # Work that is still queued may be using the memory that the allocator has just handed out again.
        unused = torch.cuda.current_stream().record_event() if is_direct else None
        pieces = values.view(-1).view(torch.uint8).split(PIECE_BYTES)
        reads = [
            self.readers.submit(self.fill, piece, message, index * PIECE_BYTES, unused)
            for index, piece in enumerate(pieces)
        ]
        return Loading(values, reads, message["isNarrow"])

    def fill(self, piece: Tensor, message: Message, offset: int, unused: torch.cuda.Event | None) -> None:
        if unused is None:
            return read_file(message, offset, bytes_of(piece))
        own = self.of_reader
        if not hasattr(own, "stream"):
            torch.cuda.set_device(piece.device)
            # Only pinned memory is copied while kernels run, and at the full speed of the bus.
            own.stream, own.pinned = torch.cuda.Stream(), torch.empty(PIECE_BYTES, dtype=torch.uint8, pin_memory=True)
        read_file(message, offset, bytes_of(own.pinned[: len(piece)]))
        with torch.cuda.stream(own.stream):
            own.stream.wait_event(unused)
            piece.copy_(own.pinned[: len(piece)])

    def read(self, buffer: Tensor) -> Tensor:
        return buffer.float().cpu().contiguous()

    def run(self, message: Message) -> None:
        outputs = message["outputs"]
        inputs = [self.tensor(reference) for reference in message["inputs"]]
        targets = [None if isinstance(output, int) else self.tensor(output) for output in outputs]
        for output, result in zip(outputs, self.programs[message["program"]].run(inputs, targets), strict=True):
            if isinstance(output, int):
                self.buffers[output] = result

    def handle(self, message: Message) -> Message | Tensor | None:
        match message["action"]:
            case "run":
                self.run(message)
            case "free":
                del self.buffers[message["id"]]
            case "load":
                self.buffers[message["id"]] = self.load(message)
            case "upload":
                self.buffers[message["id"]] = self.narrowed(self.tensor(message), message.get("isNarrow"))
            case "zeros":
                dtype = self.precision if message.get("isNarrow") else torch.float32
                self.buffers[message["id"]] = torch.zeros(message["shape"], dtype=dtype, device=self.device)
            case "clear":
                self.tensor(message["buffer"]).zero_()
            case "define":
                self.programs[message["id"]] = Program(message, self.operators)
            case "read":
                return self.read(self.tensor(message["buffer"]))
            case "start":
                return self.start(message)
            case "usage":
                return {"peakBytes": peak_bytes(), "buffers": len(self.buffers)}
            case "mark":
                return {}
        return None

    def serve(self) -> None:
        # Whatever a library prints must not land among the answers.
        answers = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)
        # Ctrl-C reaches both processes, and the parent decides.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        threading.Thread(target=end_with_parent, args=(os.getppid(),), daemon=True).start()
        try:
            while lengths := sys.stdin.buffer.read(LENGTHS.size):
                header_size, payload_size = LENGTHS.unpack(lengths)
                message = json.loads(sys.stdin.buffer.read(header_size))
                self.payload, self.payload_used = bytearray(sys.stdin.buffer.read(payload_size)), 0
                if (reply := self.handle(message)) is not None:
                    answer(answers, reply)
        except Exception as error:
            text = str(error).strip().split("\n")[0] or type(error).__name__
            lacks_memory = isinstance(error, MemoryError) or "out of memory" in text or "allocate memory" in text
            kind = error.kind if isinstance(error, Failure) else "memory" if lacks_memory else "other"
            answer(answers, {"failure": kind, "text": text})
        os._exit(0)


def read_file(message: Message, offset: int, view: memoryview) -> None:
    try:
        with open(message["path"], "rb", buffering=0) as file:
            file.seek(message["position"] + offset)
            while view and (count := file.readinto(view)):
                view = view[count:]
            stats = os.fstat(file.fileno())
    except FileNotFoundError:
        raise Failure("file", message["file"]) from None
    if view or f"{stats.st_size}:{stats.st_mtime_ns}:{stats.st_ctime_ns}:{stats.st_ino}" != message["stamp"]:
        raise Failure("file", message["file"])


def bytes_of(values: Tensor) -> memoryview:
    """The memory of a contiguous tensor on the CPU, without NumPy, which may be missing."""
    return memoryview((ctypes.c_ubyte * values.nbytes).from_address(values.data_ptr())).cast("B")


def answer(stream: BinaryIO, reply: Message | Tensor) -> None:
    header, payload = (b"{}", bytes_of(reply)) if isinstance(reply, Tensor) else (json.dumps(reply).encode(), b"")
    stream.write(LENGTHS.pack(len(header), len(payload)) + header)
    stream.write(payload)
    stream.flush()


def peak_bytes() -> int:
    """On Linux, ru_maxrss starts from what the parent held when it forked. macOS counts it in bytes."""
    if sys.platform == "linux":
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def end_with_parent(parent: int) -> None:
    """The end of the input would come only after the messages that still wait, which may be minutes of work."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(0)


if __name__ == "__main__":
    Worker().serve()
