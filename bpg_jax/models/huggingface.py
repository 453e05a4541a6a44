"""Hugging Face model folders, in and out. Only JSON, Jinja and safetensors files are ever read."""

import re
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax import traverse_util

from bpg_jax.data.tokens.chat_tokenizer import FILES, ChatTokenizer
from bpg_jax.errors import UserError
from bpg_jax.files import Path, PathLike, as_path, read_json, write_json
from bpg_jax.models.huggingface_config import read_policy
from bpg_jax.models.llama import LlamaPolicy, final_norm_weight
from bpg_jax.models.policy import Model, Params

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_DTYPES = {"F32": np.float32, "F16": np.float16, "BF16": jnp.bfloat16}
_SHARD_BYTES = 2**31
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


def load_pretrained(name_or_folder: PathLike) -> tuple[LlamaPolicy, Params, ChatTokenizer]:
    """A chat model from a folder or, failing that, from the hub."""
    folder = as_path(name_or_folder)
    on_hub = not folder.exists()
    if on_hub:
        # "runs/modle" is a slip, not a name to send to the hub, wherever runs/ is a folder.
        if not _HUB_NAME.fullmatch(str(name_or_folder)) or folder.parent.exists():
            raise UserError(
                f"There is no model folder {name_or_folder}. Check the path. A name on the Hugging "
                "Face hub has the form OWNER/MODEL, where OWNER is not a folder here."
            )
        # The small files first, so that an unsupported model is refused at once.
        folder = _download(str(name_or_folder), *FILES)
    policy, tokenizer = read_policy(folder / "config.json"), ChatTokenizer.load(folder)
    if tokenizer.vocab_size > policy.vocab_size:
        raise UserError(
            f"{name_or_folder}: the tokenizer has {tokenizer.vocab_size} tokens but the model only "
            f"{policy.vocab_size}. Use the model's own tokenizer files."
        )
    if on_hub:
        folder = _download(str(name_or_folder), "model*.safetensors", _INDEX, revision=folder.name)
    return policy, _read_params(folder, policy), tokenizer


def save_pretrained(model: Model, folder: Path) -> None:
    """Writes float32 weights: rounding to bfloat16 would undo most of a small update."""
    if not isinstance(model.policy, LlamaPolicy):
        raise UserError(
            "Only a model that began as a Hugging Face model can be exported; transformers has no "
            "class for this one. Its own folder stands alone: use it with `bpg chat`."
        )
    folder.mkdir(parents=True, exist_ok=True)
    model.tokenizer.save(folder)
    config = read_json(folder / "config.json")
    write_json(folder / "config.json", config | {"dtype": "float32", "torch_dtype": "float32"})
    # A server must stop at the tokens that ended replies in training.
    generation = folder / "generation_config.json"
    settings = read_json(generation) if generation.exists() else {}
    write_json(generation, settings | {"eos_token_id": list(model.tokenizer.end_ids)})
    params = {**model.params, "norm": {"weight": final_norm_weight(model.params)}}
    del params["log_scale"]
    _write_params(params, folder)


def is_saved_file(name: str) -> bool:
    """Whether `save_pretrained` may write a file of this name."""
    return name in (*FILES, _INDEX) or bool(re.fullmatch(r"model(-\d+-of-\d+)?\.safetensors", name))


def _download(name: str, *patterns: str, revision: str | None = None) -> Path:
    import huggingface_hub  # Here, so that a model on disk does not wait for an HTTP library.

    try:
        found = huggingface_hub.snapshot_download(
            name, revision=revision, allow_patterns=list(patterns)
        )
    except Exception as error:  # Its errors share no base class, and vary with its version.
        raise UserError(
            f"{name} is not a folder, and the Hugging Face hub gave no such model "
            f"({type(error).__name__}). Check the path or name and the network; "
            "for a private or gated model, run `hf auth login`."
        ) from None
    return as_path(str(found))


def _tensor_name(path: tuple[str, ...]) -> str:
    """("layers_3", "q_proj", "bias") is "model.layers.3.self_attn.q_proj.bias"."""
    name = re.sub(r"\b(?=[qkvo]_proj)", "self_attn.", ".".join(path).replace("layers_", "layers."))
    return name if path[0] == "lm_head" else f"model.{name}"


def _read_params(folder: Path, policy: LlamaPolicy) -> Params:
    expected = traverse_util.flatten_dict(jax.eval_shape(policy.init, jax.random.key(0)))
    del expected[("log_scale",)]
    shapes = {_tensor_name(path): leaf.shape for path, leaf in expected.items()}
    found = {name: jnp.asarray(tensor, jnp.float32) for name, tensor in _read_tensors(folder)}
    if policy.tied and np.array_equal(
        found.get("lm_head.weight", ()), found.get("model.embed_tokens.weight", 0)
    ):
        del found["lm_head.weight"]
    for name in sorted(shapes | found):
        if name not in found:
            fault = "is missing"
        elif name not in shapes:
            fault = "has no place in the architecture"
        elif found[name].shape != shapes[name]:
            fault = f"has shape {found[name].shape}, not {shapes[name]}"
        else:
            continue
        raise UserError(
            f"{folder}: the tensor {name} {fault}, so the weights are not those of the language "
            "model in config.json. Save or download the model again."
        )
    params = traverse_util.unflatten_dict({path: found[_tensor_name(path)] for path in expected})
    return params | {"log_scale": jnp.zeros(())}


def _read_tensors(folder: Path) -> Iterator[tuple[str, np.ndarray]]:
    for file in _weight_files(folder):
        try:
            tensors = safetensors.deserialize(file.read_bytes())
        except (FileNotFoundError, safetensors.SafetensorError) as error:
            raise UserError(f"{file} is missing or damaged ({error}). Download it again.") from None
        while tensors:  # Each tensor's bytes are freed once it is converted.
            name, tensor = tensors.pop()
            if name.endswith("rotary_emb.inv_freq"):  # Old files store this constant.
                continue
            if tensor["dtype"] not in _DTYPES:
                raise UserError(
                    f"{file}: the tensor {name} is {tensor['dtype']}, which is not supported. "
                    "Use the model's unquantised weights."
                )
            array = np.frombuffer(tensor["data"], _DTYPES[tensor["dtype"]])
            yield name, array.reshape(tensor["shape"]).astype(np.float32, copy=False)


def _weight_files(folder: Path) -> list[Path]:
    if (folder / _WEIGHTS).exists():
        return [folder / _WEIGHTS]
    if not (folder / _INDEX).exists():
        raise UserError(
            f"{folder} has no {_WEIGHTS}. Pickled (.bin), GGUF and adapter weights are not read: "
            "load the model in transformers and write it with `save_pretrained`."
        )
    names = set(read_json(folder / _INDEX).get("weight_map", {}).values())
    return [folder / Path(name).name for name in sorted(names)]


def _write_params(params: Params, folder: Path) -> None:
    shards: dict[int, dict[str, jax.Array]] = {}
    size = 0
    for path, leaf in traverse_util.flatten_dict(params).items():
        shards.setdefault(size // _SHARD_BYTES, {})[_tensor_name(path)] = leaf
        size += leaf.nbytes
    homes: dict[str, str] = {}
    for number, shard in enumerate(shards.values(), 1):
        file = f"model-{number:05}-of-{len(shards):05}.safetensors" if len(shards) > 1 else _WEIGHTS
        tensors = {name: np.ascontiguousarray(leaf, np.float32) for name, leaf in shard.items()}
        (folder / file).write_bytes(safetensors.numpy.save(tensors, {"format": "pt"}))
        homes |= dict.fromkeys(shard, file)
    if len(shards) > 1:
        write_json(folder / _INDEX, {"metadata": {"total_size": size}, "weight_map": homes})
