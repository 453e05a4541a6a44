"""What a Hugging Face model's files call each parameter."""

import re
from collections.abc import Mapping
from typing import NamedTuple

Key = tuple[str, ...]  # A path in the parameters' tree.
# A multimodal model's language model, as files and as transformers' modules spell it.
_IN_FILES, _IN_MEMORY = "language_model.", "model.language_model."


class Naming(NamedTuple):
    renames: Mapping[str, str] = {}  # As in `Family`.
    is_multimodal: bool = False

    def tensors(self, key: Key, shape: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
        """The one that holds a parameter, or one for each expert."""
        name = _IN_FILES * self.is_multimodal + self._name(key)
        if "*" not in name:
            return {name: shape}
        return {name.replace("*", str(expert)): shape[1:] for expert in range(shape[0])}

    def module(self, key: Key) -> str:
        """Within a block, as PEFT finds it."""
        name = self._name(key)
        return _IN_MEMORY + name.removeprefix("model.") if self.is_multimodal else name

    def as_published(self, name: str) -> str:
        """Some programs save a multimodal model under the names of transformers' modules."""
        if not self.is_multimodal:
            return name
        if name.startswith("lm_head."):
            return _IN_FILES + name
        return name.replace(_IN_MEMORY, f"{_IN_FILES}model.").removeprefix("model.")

    def is_spare(self, name: str) -> bool:
        """Whether a tensor is no part of the language model."""
        return self.is_multimodal and not name.startswith(_IN_FILES)

    def _name(self, key: Key) -> str:
        """("layers_3", "q_proj", "bias") is Llama's "model.layers.3.self_attn.q_proj.bias"."""
        name = ".".join(key).replace("layers_", "layers.").replace(".experts.", ".experts.*.")
        name = re.sub(r"\b(?=([qkvo]|qkv)_(proj|norm))", "self_attn.", name)
        for llamas, own in self.renames.items():
            name = name.replace(llamas, own)
        return name if key[0] == "lm_head" else f"model.{name}"
