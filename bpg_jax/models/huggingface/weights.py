"""Weights in safetensors files, a tensor at a time."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import jax.numpy as jnp  # noqa: F401 (it teaches NumPy bfloat16)
import numpy as np
import safetensors.numpy

from bpg_jax import files
from bpg_jax.errors import UserError
from bpg_jax.files import Path
from bpg_jax.models.huggingface.families.reading import read_naming
from bpg_jax.models.huggingface.naming import Key, Naming

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
SPARE = "spare.safetensors"  # In a model folder: what `read_spare` gave of its first model.
_DTYPES = ("F32", "F16", "BF16")
_SHARD_BYTES = 2**29  # Writing one holds two more copies of it.
_EMBEDDINGS, _OUTPUT = ("embed_tokens", "weight"), ("lm_head", "weight")


class _Stored(NamedTuple):
    file: str  # On this machine.
    name: str
    shape: tuple[int, ...]

    def read(self) -> np.ndarray:
        # Opened anew each time, since the pages read through an open file stay in memory.
        with safetensors.safe_open(self.file, "numpy") as tensors:
            return tensors.get_tensor(self.name)


def read_weights(
    folder: Path, shapes: Mapping[Key, tuple[int, ...]]
) -> Iterator[tuple[Key, np.ndarray]]:
    """The language model's, in the order of `shapes`, and in the files' own types."""
    naming = read_naming(folder / "config.json")
    parts = {key: naming.tensors(key, shape) for key, shape in shapes.items()}
    [embeddings], [output] = naming.tensors(_EMBEDDINGS, ()), naming.tensors(_OUTPUT, ())
    with _opened(_weight_files(folder), naming) as stored:
        found = {name: x.shape for name, x in stored.items() if not naming.is_spare(name)}
        is_repeat = _OUTPUT not in shapes and {output, embeddings} <= found.keys()
        if is_repeat and np.array_equal(stored[output].read(), stored[embeddings].read()):
            del found[output]
        _compare(found, {name: x for part in parts.values() for name, x in part.items()}, folder)
        for key, names in parts.items():
            arrays = [stored[name].read() for name in names]
            yield key, np.stack(arrays) if len(arrays) > 1 else arrays.pop().reshape(shapes[key])


def read_spare(folder: Path, *, is_model_folder: bool) -> dict[str, np.ndarray]:
    """A multimodal model's tensors outside its language model."""
    naming = read_naming(folder / "config.json")
    if not naming.is_multimodal:
        return {}
    with _opened([folder / SPARE] if is_model_folder else _weight_files(folder), naming) as stored:
        return {name: tensor.read() for name, tensor in stored.items() if naming.is_spare(name)}


@contextlib.contextmanager
def _opened(paths: list[Path], naming: Naming) -> Iterator[dict[str, _Stored]]:
    with contextlib.ExitStack() as stack:
        stored = {}
        for file in paths:
            with _reading(file):
                local = stack.enter_context(files.local_copy(file))
                for name, shape in _contents(local, file):
                    stored[naming.as_published(name)] = _Stored(local, name, shape)
        yield stored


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


def write_tensors(tensors: Mapping[str, np.ndarray], file: Path, dtype: str | None) -> None:
    arrays = {name: np.asarray(tensor, dtype, order="C") for name, tensor in tensors.items()}
    file.write_bytes(safetensors.numpy.save(arrays, {"format": "pt"}))
