"""Faster decoding on a CPU.

A plain linear layer lays its weights out afresh in every call, which is most of the work when the batch is
small. Laid out once, a step for two to eight sequences takes half the time, and gives the same numbers.
"""

from typing import Any

import torch

# These only ever call their linear layers. Some others read the weights, which packing makes opaque.
_ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3")
_OPERATIONS = ("_reorder_linear_weight", "_linear_pointwise")


class PackedLinear(torch.nn.Module):
    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), None)
        self._bias = None if linear.bias is None else linear.bias.detach()

    def forward(self, inputs: torch.Tensor) -> Any:
        return torch.ops.mkldnn._linear_pointwise(inputs, self._weight, self._bias, "none", [], "")


def pack_weights(model: Any) -> None:
    """Replace the model's linear layers in place, where that is known to help."""
    if (
        model.device.type == "cpu"
        and model.dtype == torch.float32
        and model.config.model_type in _ARCHITECTURES
        and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        and all(hasattr(torch.ops.mkldnn, name) for name in _OPERATIONS)
    ):
        for name in [name for name, module in model.named_modules() if type(module) is torch.nn.Linear]:
            model.set_submodule(name, PackedLinear(model.get_submodule(name)))
