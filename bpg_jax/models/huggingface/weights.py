"""Weights in safetensors files, a tensor at a time."""

import contextlib
import re
from collections.abc import Iterator, Mapping

import jax.numpy as jnp  # noqa: F401 (it teaches NumPy bfloat16)
import numpy as np
import safetensors.numpy

from bpg_jax import files
from bpg_jax.errors import UserError
from bpg_jax.files import Path

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
_DTYPES = ("F32", "F16", "BF16")
_SHARD_BYTES = 2**31
_EMBEDDINGS, _OUTPUT = "model.embed_tokens.weight", "lm_head.weight"

Key = tuple[str, ...]  # A path in the parameters' tree.


def tensor_name(key: Key) -> str:
    """("layers_3", "q_proj", "bias") is "model.layers.3.self_attn.q_proj.bias"."""
    name = ".".join(key).replace("layers_", "layers.")
    name = re.sub(r"\b(?=([qkvo]|qkv)_(proj|norm))", "self_attn.", name)
    return name if key[0] == "lm_head" else f"model.{name}"


def read_weights(
    folder: Path, shapes: Mapping[Key, tuple[int, ...]]
) -> Iterator[tuple[Key, np.ndarray]]:
    """In the order of `shapes`, and in the files' own types."""
    with contextlib.ExitStack() as stack:
        homes, found = {}, {}
        for file in _weight_files(folder):
            with _reading(file):
                local = stack.enter_context(files.local_copy(file))
                for name, shape in _contents(local, file):
                    homes[name], found[name] = local, shape
        wanted = {tensor_name(key): shape for key, shape in shapes.items()}
        is_repeat = _OUTPUT not in wanted and {_OUTPUT, _EMBEDDINGS} <= found.keys()
        if is_repeat and np.array_equal(
            _tensor(homes[_OUTPUT], _OUTPUT), _tensor(homes[_EMBEDDINGS], _EMBEDDINGS)
        ):
            del found[_OUTPUT]
        _compare(found, wanted, folder)
        for key in shapes:
            yield key, _tensor(homes[tensor_name(key)], tensor_name(key))


def _weight_files(folder: Path) -> list[Path]:
    if (folder / WEIGHTS).exists():
        return [folder / WEIGHTS]
    if not (folder / INDEX).exists():
        raise UserError(
            f"{folder} has no {WEIGHTS}. Pickled (.bin), GGUF and adapter weights are not read: "
            "load the model in transformers and write it with `save_pretrained`."
        )
    names = set(files.read_json(folder / INDEX).get("weight_map", {}).values())
    return [folder / Path(name).name for name in sorted(names)]


@contextlib.contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, safetensors.SafetensorError) as error:
        raise UserError(f"{file} is missing or damaged ({error}). Download it again.") from None


def _contents(local: str, file: Path) -> Iterator[tuple[str, tuple[int, ...]]]:
    with safetensors.safe_open(local, "numpy") as tensors:
        for name in tensors.offset_keys():
            if name.endswith("rotary_emb.inv_freq"):  # Old files store this constant.
                continue
            if (dtype := tensors.get_slice(name).get_dtype()) not in _DTYPES:
                raise UserError(
                    f"{file}: the tensor {name} is {dtype}, which is not supported. "
                    "Use the model's unquantised weights."
                )
            yield name, tuple(tensors.get_slice(name).get_shape())


def _tensor(local: str, name: str) -> np.ndarray:
    # Opened anew each time, since the pages read through an open file stay in memory.
    with safetensors.safe_open(local, "numpy") as tensors:
        return tensors.get_tensor(name)


def _compare(
    found: Mapping[str, tuple[int, ...]], wanted: Mapping[str, tuple[int, ...]], folder: Path
) -> None:
    for name in sorted({*found, *wanted}):
        if name not in found:
            fault = "is missing"
        elif name not in wanted:
            fault = "has no place in the architecture"
        elif found[name] != wanted[name]:
            fault = f"has shape {found[name]}, not {wanted[name]}"
        else:
            continue
        raise UserError(
            f"{folder}: the tensor {name} {fault}, so the weights are not those of the language "
            "model in config.json. Save or download the model again."
        )


def write_weights(tensors: Mapping[str, np.ndarray], folder: Path, dtype: str) -> None:
    shards: dict[int, list[str]] = {}
    size = 0
    for name, tensor in tensors.items():
        shards.setdefault(size // _SHARD_BYTES, []).append(name)
        size += tensor.size * np.dtype(dtype).itemsize
    homes: dict[str, str] = {}
    for number, names in enumerate(shards.values(), 1):
        file = f"model-{number:05}-of-{len(shards):05}.safetensors" if len(shards) > 1 else WEIGHTS
        write_tensors({name: tensors[name] for name in names}, folder / file, dtype)
        homes |= dict.fromkeys(names, file)
    if len(shards) > 1:
        files.write_json(folder / INDEX, {"metadata": {"total_size": size}, "weight_map": homes})


def write_tensors(tensors: Mapping[str, np.ndarray], file: Path, dtype: str) -> None:
    arrays = {name: np.ascontiguousarray(tensor, dtype) for name, tensor in tensors.items()}
    file.write_bytes(safetensors.numpy.save(arrays, {"format": "pt"}))
