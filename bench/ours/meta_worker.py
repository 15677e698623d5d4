"""The torch backend's own worker on PyTorch's meta device: every operator is dispatched, and none computes."""

import sys
from pathlib import Path

import torch
from torch import Tensor, _meta_registrations
from torch.nn import functional

sys.path.insert(0, str(Path(__file__).parents[2] / "assets" / "torch"))

from operators import DTYPES  # noqa: E402
from worker import Loading, Message, Worker  # noqa: E402


def dispatch_as_a_gpu_does() -> torch.library.Library:
    """PyTorch puts Python over its C++ meta kernels, at up to 70 times the cost. No real device pays that."""
    _meta_registrations._meta_lib_dont_use_me_use_register_meta._destroy()
    # These have no meta kernel in C++. On a GPU, each is one launch.
    library = torch.library.Library("aten", "IMPL", "Meta")
    library.impl("abs", torch.empty_like)
    library.impl(
        "index_select",
        lambda rows, axis, picks: rows.new_empty((*rows.shape[:axis], picks.numel(), *rows.shape[axis + 1 :])),
    )
    functional.scaled_dot_product_attention = lambda queries, *_, **__: torch.empty_like(queries)
    functional.rms_norm = lambda rows, *_, **__: torch.empty_like(rows)
    return library


class MetaWorker(Worker):
    def __init__(self) -> None:
        super().__init__()
        self.sent_bytes = 0
        self.shapes_read: list[list[int]] = []
        self.babbles = False

    def start(self, message: Message) -> Message:
        return super().start(message | {"device": "meta"})

    def describe_device(self, devices: list[str]) -> tuple[str, int]:
        return "meta", 0

    def load(self, message: Message) -> Loading:
        values = torch.empty(message["shape"], dtype=DTYPES[message["dtype"]], device="meta")
        self.sent_bytes += values.nbytes
        return Loading(values, [], message["isNarrow"])

    def read(self, buffer: Tensor) -> Tensor:
        self.shapes_read.append(list(buffer.shape))
        # Each slice of the head then has some token of the tokenizer win, and the first slice beats the others.
        if self.babbles:
            return torch.randint(300, 4000, buffer.shape).index_fill(1, torch.tensor(1), 0).float()
        return torch.zeros(buffer.shape)

    def handle(self, message: Message) -> Message | Tensor | None:
        if message["action"] == "tally":
            return {"sentBytes": self.sent_bytes, "shapesRead": self.shapes_read}
        if message["action"] == "babble":
            self.babbles = True
            return {}
        return super().handle(message)


if __name__ == "__main__":
    kernels = dispatch_as_a_gpu_does()
    MetaWorker().serve()
