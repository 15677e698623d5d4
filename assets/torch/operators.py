"""The operators of cptscope's graphs, named as in ONNX where it has them.

Weights come in the type that they are stored in. Products, attention and activations work in the run's precision, into
which `Narrow` casts. Everything else works in float32: norms, sums, differences and the residual stream.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Attributes = dict[str, Any]
Operator = Callable[..., Any]

DTYPES = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16, "I32": torch.int32, "BOOL": torch.bool}


def wide(value: Any) -> Any:
    """Constants are Python's own numbers."""
    return value.float() if isinstance(value, Tensor) and value.dtype is not torch.float32 else value


def in_float32(function: Operator) -> Operator:
    return lambda _, *values: function(*map(wide, values))


def reduction(function: Operator) -> Operator:
    return lambda _, value, axes: function(value.float(), axes, keepdim=True)


def reshape(_: Attributes, value: Tensor, shape: list[int]) -> Tensor:
    return value.reshape([size or value.shape[axis] for axis, size in enumerate(shape)] if 0 in shape else shape)


def concat(attributes: Attributes, *values: Tensor) -> Tensor:
    filled = [value for value in values if value.numel() > 0]
    return filled[0] if len(filled) == 1 else torch.cat(values, attributes["axis"])


def append(_: Attributes, earlier: Tensor, rows: Tensor) -> Tensor:
    """`earlier` is the start of a buffer that has room for the rows."""
    count = earlier.shape[0]
    both = earlier.as_strided((count + rows.shape[0], earlier.shape[1]), earlier.stride())
    both[count:] = rows
    return both


def add_noise(_: Attributes, logits: Tensor, keys: Tensor, first_token: Tensor) -> Tensor:
    """Gumbel noise, from the same hash of each row's two keys and the token as in measure/decoding.ts."""

    def scramble(word: Tensor) -> Tensor:
        word = (word ^ ((word >> 16) & 0xFFFF)) * (0x85EBCA6B - 2**32)
        word = (word ^ ((word >> 13) & 0x7FFFF)) * (0xC2B2AE35 - 2**32)
        return word ^ ((word >> 16) & 0xFFFF)

    tokens = (torch.arange(logits.shape[1], device=logits.device) + first_token).int()
    first, second = keys.int().split(1, 1)
    bits = scramble(scramble(tokens ^ first) ^ second).long() & 0xFFFFFFFF
    # Rounded up to 1, a share would rule its token out.
    shares = ((bits.float() + 0.5) / 2**32).clamp_max(1 - 2**-24)
    return logits - (-(-shares).log1p()).log()


def gather(_: Attributes, value: Tensor, rows: Tensor) -> Tensor:
    if value.ndim == 2:
        return torch.embedding(value, rows)
    return value.index_select(0, rows.view(-1)).view(*rows.shape, *value.shape[1:])


def add_rows(_: Attributes, table: Tensor, rows: Tensor, values: Tensor) -> Tensor:
    return table.index_add(0, rows.view(-1), values.reshape(rows.numel(), -1).float())


def gemm(attributes: Attributes, rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return functional.linear(rows, weight if attributes.get("transB") else weight.T, bias)


def rotate(attributes: Attributes, rows: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """[1, T, heads·d], with cosines and sines [1, T, pairs]. Dimension i pairs with i + pairs, or its neighbour."""
    _, count, pairs = cos.shape
    heads = attributes["num_heads"]
    if rows.shape[2] > 2 * pairs * heads:
        turning, rest = rows.reshape(1, count, heads, -1).tensor_split([2 * pairs], 3)
        turned = rotate(attributes, turning.flatten(2), cos, sin).view(turning.shape)
        return torch.cat([turned, rest], 3).flatten(2)
    axis, sizes = (3, (pairs, 2)) if attributes.get("interleaved") else (2, (2, pairs))
    both, sin = rows.reshape(count, heads, *sizes), sin.view(count, 1, pairs)
    turned = both * (cos.view(count, 1, 1, pairs) if axis == 2 else cos.view(count, 1, pairs, 1))
    (first, second), (new_first, new_second) = both.unbind(axis), turned.unbind(axis)
    new_first.addcmul_(second, sin, value=-1)
    new_second.addcmul_(first, sin)
    return turned.reshape(1, count, -1)


def normalization(function: Operator) -> Operator:
    """A gain that is a constant is all ones."""

    def normalize(attributes: Attributes, value: Tensor, *weights: Any) -> Tensor:
        own = [wide(weight) for weight in weights if isinstance(weight, Tensor)]
        return function(wide(value), value.shape[-1:], *own, eps=attributes["epsilon"])

    return normalize


def sums_before(value: Tensor) -> Tensor:
    return functional.pad(value[..., :-1], (1, 0)).cumsum(-1)


def attend(attributes: Attributes, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None) -> Tensor:
    """Queries [N, T, H·d], keys and values [N, S, G·d], and a mask [N, T, S]. Without one it is causal."""
    size, scale, cap = attributes["headSize"], attributes["scale"], attributes["softcap"]
    count, height, width = queries.shape
    group = width // keys.shape[2]
    if mask is not None and group > 1:
        # A GPU's kernel that takes a mask cannot share keys between heads. So heads that share them become more rows.
        rows = queries.reshape(count, height, -1, group, size).transpose(2, 3).reshape(count, height * group, -1)
        mixed = attend(attributes, rows, keys, values, mask.repeat_interleave(group, 1))
        return mixed.reshape(count, height, group, -1, size).transpose(2, 3).reshape(count, height, width)
    queries, keys, values = (
        rows.reshape(count, rows.shape[1], -1, size).transpose(1, 2) for rows in (queries, keys, values)
    )
    # Only some of a GPU's causal kernels share keys between heads.
    shares_keys = group > 1 and queries.is_cpu and not cap
    if group > 1 and not shares_keys:
        keys, values = keys.repeat_interleave(group, 1), values.repeat_interleave(group, 1)
    if not cap:
        mixed = functional.scaled_dot_product_attention(
            queries,
            keys,
            values,
            None if mask is None else mask.unsqueeze(1),
            is_causal=mask is None,
            scale=scale,
            enable_gqa=shares_keys,
        )
        return mixed.transpose(1, 2).flatten(2)
    # No fused kernel caps its scores, so they are made in full, for a few members of the batch at a time.
    count, heads, height, width = *queries.shape[:3], keys.shape[2]
    if mask is None:
        mask = torch.ones(height, width, dtype=torch.bool, device=queries.device).tril().expand(count, -1, -1)
    step = max(1, 2**26 // (heads * height * width))
    parts = []
    for own_queries, own_keys, own_values, seen in zip(
        *(whole.split(step) for whole in (queries, keys, values, mask)), strict=True
    ):
        scores = ((own_queries @ own_keys.mT).float() * (scale / cap)).tanh() * cap
        parts.append(scores.masked_fill(~seen[:, None], -torch.inf).softmax(-1).to(values.dtype) @ own_values)
    return torch.cat(parts).transpose(1, 2).flatten(2)


def attention_gradient(attributes: Attributes, seed: Tensor, *operands: Tensor) -> tuple[Tensor, ...]:
    with torch.enable_grad():
        leaves = [operand.detach().requires_grad_() for operand in operands[:3]]
        mixed = attend(attributes, *leaves, *operands[3:])
    return torch.autograd.grad(mixed, leaves, seed.to(mixed.dtype))


def operators(precision: torch.dtype) -> dict[str, Operator]:
    """Each takes a node's attributes, then its inputs."""

    def multiply(_: Attributes, left: Any, right: Any) -> Tensor:
        is_narrow = all(value.dtype == precision for value in (left, right) if isinstance(value, Tensor))
        return left * right if is_narrow else wide(left) * wide(right)

    plain: dict[str, Operator] = {
        "Cast": lambda value: value,
        "Add": lambda left, right: left + right,
        "Sub": lambda left, right: left - right,
        "Div": lambda left, right: left / right,
        "Greater": lambda left, right: left > right,
        "MatMul": torch.matmul,
        "Neg": torch.neg,
        "Abs": torch.abs,
        "Sign": torch.sign,
        "Sqrt": torch.sqrt,
        "Reciprocal": torch.reciprocal,
        "Exp": torch.exp,
        "Erf": torch.erf,
        "Tanh": torch.tanh,
        "Sigmoid": torch.sigmoid,
        "Softplus": functional.softplus,
        "Softmax": lambda value: value.softmax(-1),
        "Max": torch.clamp_min,
        "SumsBefore": sums_before,
        "SumsAfter": lambda value: sums_before(value.flip(-1)).flip(-1),
        "LogSumExp": lambda value: value.logsumexp(-1, keepdim=True),
    }
    return {name: in_float32(function) for name, function in plain.items()} | {
        "Narrow": lambda _, value: value if value.dtype is precision else value.to(precision),
        "RoundTo": lambda attributes, value: value.to(DTYPES[attributes["type"]]).float(),
        "ZerosLike": lambda _, value: torch.zeros_like(value, dtype=torch.float32),
        "Mul": multiply,
        "Gemm": gemm,
        "ProductOverRows": lambda _, left, right: left.T @ right,
        "Relu": lambda _, value: value.relu(),
        "Silu": lambda _, value: functional.silu(value),
        "SiluGradient": lambda _, gradient, value: torch.ops.aten.silu_backward(gradient.to(value.dtype), value),
        "Gelu": lambda attributes, value: functional.gelu(value, approximate=attributes.get("approximate", "none")),
        "RMSNormalization": normalization(functional.rms_norm),
        "LayerNormalization": normalization(functional.layer_norm),
        "RotaryEmbedding": rotate,
        "Attention": attend,
        "AttentionGradient": attention_gradient,
        "ReduceSum": reduction(torch.sum),
        "ReduceMean": reduction(torch.mean),
        "ReduceMax": reduction(torch.amax),
        "ReduceSumSquare": lambda _, value, axes: value.float().square().sum(axes, keepdim=True),
        "ArgMax": lambda attributes, value: value.argmax(attributes["axis"], keepdim=True),
        "TopK": lambda _, value, count: value.topk(count[0]),
        "Sort": lambda _, value: value.sort().values,
        "Clone": lambda _, value: value.to(torch.float32, copy=True),
        "Reshape": reshape,
        "Transpose": lambda attributes, value: value.permute(attributes["perm"]),
        "Split": lambda attributes, value, sizes: value.split(sizes, attributes["axis"]),
        "Slice": lambda _, value, start, end, axis: value.narrow(axis[0], start[0], end[0] - start[0]),
        "Shape": lambda _, value: [list(value.shape)],
        "Concat": concat,
        "Append": append,
        "Noise": add_noise,
        "Within": lambda _, value, first, end: (value >= first) & (value < end),
        "Gather": gather,
        "GatherElements": lambda attributes, value, places: value.gather(attributes["axis"], places),
        "ScatterElements": lambda attributes, value, places, added: value.scatter_add(
            attributes["axis"], places, added
        ),
        "AddRows": add_rows,
    }
