"""Which prompts a model was trained on, kept as salted hashes so that no text goes with it.

In memory a salted key is "salt:hash", and a plain one is a `prompt_key`, which is what the first
model folders hold. So the records of two models can be joined as sets.
"""

import dataclasses
import hashlib
import re
import secrets
from collections.abc import Iterable, Sequence

from bpg_jax import files
from bpg_jax.data.grouping import earlier_keys, prompt_key, were_seen
from bpg_jax.data.records import Record
from bpg_jax.data.tokens.tokenizer import opened_with
from bpg_jax.errors import UserError
from bpg_jax.models.huggingface.hub import SEEN
from bpg_jax.models.sources import Source

_KEY = re.compile("([0-9a-f]{32}:)?[0-9a-f]{16}")


def seen_prompts(name: files.PathLike) -> frozenset[str]:
    """The keys of the prompts whose ratings trained or selected this model or its ancestors."""
    return _read(Source.open(name))


def trained_on(records: Sequence[Record], *models: files.PathLike) -> list[bool]:
    """Whether each record is, or continues, a prompt that any of the models was trained on."""
    found = [False] * len(records)
    for source in map(Source.open, models):
        keys, forms = _read(source), [records]
        if keys and (system := source.about.get("system")):  # As the model itself would read it.
            forms.append(
                [dataclasses.replace(x, prompt=opened_with(system, x.prompt)) for x in records]
            )
        for form in forms if keys else ():
            found = [a or b for a, b in zip(found, _among(form, keys), strict=True)]
    return found


def write_seen(folder: files.Path, keys: Iterable[str]) -> None:
    """Plain keys are salted as the others are, or anew."""
    keys = set(keys)
    salt = min(_salts(keys), default=secrets.token_hex(16))
    salted = sorted({key if ":" in key else _salted(salt, key) for key in keys})
    files.write_json(folder / SEEN, {"prompts": salted, "checksum": files.checksum(salted)})


def _read(source: Source) -> frozenset[str]:
    if not source.about:
        return frozenset()
    stored = files.read_json(path := source.location.folder / SEEN)
    keys = stored.get("prompts") if isinstance(stored, dict) else None
    if (
        not isinstance(keys, list)
        or not all(isinstance(key, str) and _KEY.fullmatch(key) for key in keys)
        or ("checksum" in source.about and stored.get("checksum") != files.checksum(keys))
    ):
        raise UserError(
            f"{path} is damaged, so what the model was trained on is unknown. Restore it."
        )
    return frozenset(keys)


def _among(records: Sequence[Record], keys: frozenset[str]) -> list[bool]:
    asked = {key for x in records for key in (prompt_key(x.prompt), *earlier_keys(x.prompt))}
    known = {key for salt in _salts(keys) for key in asked if _salted(salt, key) in keys}
    return were_seen(records, keys & asked | known)


def _salts(keys: Iterable[str]) -> set[str]:
    return {key.partition(":")[0] for key in keys if ":" in key}


def _salted(salt: str, key: str) -> str:
    digest = hashlib.blake2b(key.encode(), key=salt.encode(), digest_size=8)
    return f"{salt}:{digest.hexdigest()}"
