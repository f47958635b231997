"""Faster passes on a CPU, with the same numbers.

A plain linear layer lays its weights out afresh in every call. Plain attention copies every key for each head
that shares it, and multiplies out the parts of a packed pass that its mask hides.
"""

from functools import lru_cache
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

# These only ever call their linear layers. Some others read the weights, which packing makes opaque.
_ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3")
_GROUPED = "textual_bayes_grouped"
_OPERATIONS = ("_reorder_linear_weight", "_linear_pointwise")
_BLOCK_TOKENS = 64


class PackedLinear(torch.nn.Module):
    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), None)
        self._bias = None if linear.bias is None else linear.bias.detach()

    def forward(self, inputs: torch.Tensor) -> Any:
        return torch.ops.mkldnn._linear_pointwise(inputs, self._weight, self._bias, "none", [], "")


class InPlaceFeedForward(torch.nn.Module):
    """Its values are a pass's widest, and fresh memory for them costs more than the arithmetic."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.gate, self.up, self.down = block.gate_proj, block.up_proj, block.down_proj

    def forward(self, inputs: torch.Tensor) -> Any:
        return self.down(torch.nn.functional.silu(self.gate(inputs), inplace=True).mul_(self.up(inputs)))


def _grouped_attention(module: Any, query: Any, key: Any, value: Any, mask: Any, **options: Any) -> Any:
    """The heads that share a key are laid end to end, as if they were more tokens."""
    if mask is None:
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    batch, heads, _, width = query.shape
    outputs = [
        torch.nn.functional.scaled_dot_product_attention(
            query[:, :, rows].reshape(batch, key.shape[1], -1, width),
            key[:, :, columns],
            value[:, :, columns],
            part,
            scale=options.get("scaling"),
        )
        .reshape(batch, heads, -1, width)
        .transpose(1, 2)
        for rows, columns, part in _blocks(mask, heads // key.shape[1])
    ]
    return torch.cat(outputs, dim=1), None


@lru_cache(maxsize=1)  # Every layer of a pass gets the same mask.
def _blocks(mask: torch.Tensor, group: int) -> list[tuple[slice, Any, torch.Tensor]]:
    """For each run of tokens: the keys that any of them sees, and their part of the mask."""
    visible, blocks = mask if mask.dtype == torch.bool else mask == 0, []
    for start in range(0, mask.shape[2], _BLOCK_TOKENS):
        rows = slice(start, start + _BLOCK_TOKENS)
        seen = visible[:, :, rows].any(dim=(0, 1, 2))
        columns = slice(None) if seen.all() else seen.nonzero()[:, 0]
        blocks.append((rows, columns, mask[:, :, rows][..., columns].repeat(1, 1, group, 1)))
    return blocks


AttentionInterface.register(_GROUPED, _grouped_attention)
AttentionMaskInterface.register(_GROUPED, sdpa_mask)


def pack_weights(model: Any) -> None:
    """Change the model's linear layers and attention in place, where that is known to help."""
    if (
        model.device.type == "cpu"
        and model.dtype == torch.float32
        and model.config.model_type in _ARCHITECTURES
        and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        and all(hasattr(torch.ops.mkldnn, name) for name in _OPERATIONS)
    ):
        model.set_attn_implementation(_GROUPED)
        for name in [name for name, module in model.named_modules() if type(module) is torch.nn.Linear]:
            model.set_submodule(name, PackedLinear(model.get_submodule(name)))
        if model.config.hidden_act == "silu":
            for layer in model.model.layers:
                layer.mlp = InPlaceFeedForward(layer.mlp)
