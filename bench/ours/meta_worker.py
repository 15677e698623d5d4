"""The torch backend's own worker on PyTorch's meta device: every operator is dispatched, and none computes."""

import sys
from pathlib import Path

import torch
from torch import Tensor

sys.path.insert(0, str(Path(__file__).parents[2] / "assets" / "torch"))

from operators import DTYPES  # noqa: E402
from worker import Message, Worker  # noqa: E402


class MetaWorker(Worker):
    def __init__(self) -> None:
        super().__init__()
        self.sent_bytes = 0
        self.shapes_read: list[list[int]] = []

    def start(self, message: Message) -> Message:
        return super().start(message | {"device": "meta"})

    def describe_device(self, devices: list[str]) -> tuple[str, int]:
        return "meta", 0

    def read_file(self, message: Message) -> Tensor:
        return torch.empty(message["shape"], dtype=DTYPES[message["dtype"]], device="meta")

    def read(self, buffer: Tensor) -> Tensor:
        self.shapes_read.append(list(buffer.shape))
        return torch.zeros(buffer.shape)

    def handle(self, message: Message) -> Message | Tensor | None:
        if message["action"] == "load":
            self.sent_bytes += self.read_file(message).nbytes
        if message["action"] == "tally":
            return {"sentBytes": self.sent_bytes, "shapesRead": self.shapes_read}
        return super().handle(message)


if __name__ == "__main__":
    MetaWorker().serve()
