"""A Hugging Face folder with random weights, for a machine with no network."""

import json
import pathlib
import random
from typing import Any

import numpy as np
import tokenizers
from safetensors.numpy import save_file

from bpg_jax.data import simulated

SMOLLM2_135M: dict[str, Any] = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": True,
}
_SPECIAL = ["<|unknown|>", "<|im_start|>", "<|im_end|>"]
_TEMPLATE = (
    "<|im_start|>system You answer the guests of a restaurant, briefly and kindly.<|im_end|>"
    "{% for x in messages %}<|im_start|>{{ x.role }} {{ x.content }}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant {% endif %}"
)


def write(folder: pathlib.Path, config: dict[str, Any]) -> None:
    """`config` is a Llama's."""
    config = config | {"eos_token_id": len(_SPECIAL) - 1}
    (folder / "config.json").write_text(json.dumps(config))
    chance = np.random.default_rng(0)
    weights = {
        f"{name}.weight": 0.02 * chance.standard_normal(shape, np.float32) + (len(shape) == 1)
        for name, shape in _shapes(config).items()
    }
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    _tokenizer(config["vocab_size"]).save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": _SPECIAL[-1]}
    (folder / "tokenizer_config.json").write_text(
        json.dumps(settings | {"chat_template": _TEMPLATE})
    )


def _shapes(config: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    width, inner, heads = (
        config[name] for name in ("hidden_size", "intermediate_size", "num_attention_heads")
    )
    size = config.get("head_dim") or width // heads
    queries, keys = heads * size, config.get("num_key_value_heads", heads) * size
    block = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (queries, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, queries),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }
    tables = ["model.embed_tokens"] + ([] if config.get("tie_word_embeddings") else ["lm_head"])
    layers = range(config["num_hidden_layers"])
    return {
        "model.norm": (width,),
        **dict.fromkeys(tables, (config["vocab_size"], width)),
        **{f"model.layers.{i}.{name}": shape for i in layers for name, shape in block.items()},
    }


def _tokenizer(size: int) -> tokenizers.Tokenizer:
    """A token for each word of the simulated conversations, then made-up ones."""
    splitter, chance = tokenizers.pre_tokenizers.Whitespace(), random.Random(0)
    said = " ".join(x["content"] for _ in range(200) for x in simulated.conversation(chance))
    words = dict.fromkeys(word for word, _ in splitter.pre_tokenize_str(f"{said} {_TEMPLATE} user"))
    names = [*_SPECIAL, *words, *(f"w{number}" for number in range(size))][:size]
    vocabulary = {name: number for number, name in enumerate(names)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, _SPECIAL[0]))
    tokenizer.pre_tokenizer = splitter
    tokenizer.add_special_tokens(_SPECIAL)
    return tokenizer
