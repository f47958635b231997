"""Faster decoding on a CPU.

A plain linear layer lays its weights out afresh in every call, and plain attention copies every key for each
head that shares it. With a small batch, those are most of the work. Both changes give the same numbers.
"""

from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

# These only ever call their linear layers. Some others read the weights, which packing makes opaque.
_ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3")
_GROUPED = "textual_bayes_grouped"
_OPERATIONS = ("_reorder_linear_weight", "_linear_pointwise")


class PackedLinear(torch.nn.Module):
    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), None)
        self._bias = None if linear.bias is None else linear.bias.detach()

    def forward(self, inputs: torch.Tensor) -> Any:
        return torch.ops.mkldnn._linear_pointwise(inputs, self._weight, self._bias, "none", [], "")


def _grouped_attention(module: Any, query: Any, key: Any, value: Any, mask: Any, **options: Any) -> Any:
    """The heads that share a key are laid end to end, as if they were more tokens."""
    if mask is None:
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    batch, heads, _, width = query.shape
    output = torch.nn.functional.scaled_dot_product_attention(
        query.reshape(batch, key.shape[1], -1, width),
        key,
        value,
        mask.repeat(1, 1, heads // key.shape[1], 1),
        scale=options.get("scaling"),
    )
    return output.reshape(query.shape).transpose(1, 2).contiguous(), None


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
