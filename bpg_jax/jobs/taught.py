"""What a model folder remembers of its training, so that the next `train` adds to it."""

import dataclasses
from typing import Any

from flax import traverse_util

from bpg_jax import files
from bpg_jax.data.reading import read_feedback, read_replies
from bpg_jax.data.records import Record
from bpg_jax.data.writing import to_rows, write_records
from bpg_jax.models.policy import Params
from bpg_jax.runtime import checkpoints, devices

_FEEDBACK, _EXAMPLES, _RUBRIC, _ORIGIN = "feedback.jsonl", "examples.jsonl", "rubric.txt", "origin"


@dataclasses.dataclass(frozen=True)
class Taught:
    feedback: list[Record] = dataclasses.field(default_factory=list)
    examples: list[Record] = dataclasses.field(default_factory=list)
    rubric: str = ""
    origin: Params = None  # The weights that ratings have changed, as they were at first.

    @classmethod
    def read(cls, model: files.PathLike) -> "Taught":
        """A model without its private part is taken as a new one."""
        folder = files.as_path(model)
        if not (folder / "model.json").exists():
            return cls()
        readers: dict[str, tuple[files.Path, Any]] = {
            "feedback": (folder / files.PRIVATE / _FEEDBACK, read_feedback),
            "examples": (folder / files.PRIVATE / _EXAMPLES, read_replies),
            "rubric": (folder / files.PRIVATE / _RUBRIC, lambda x: x.read_text("utf-8")),
        }
        found = {name: read(path) for name, (path, read) in readers.items() if path.exists()}
        if "feedback" in found and (folder / _ORIGIN).exists():
            found["origin"] = checkpoints.load_weights(folder / _ORIGIN)
        return cls(**found)

    def write(self, folder: files.Path) -> None:
        """Every host must make this call."""
        if self.origin:
            flat = traverse_util.flatten_dict(self.origin)
            arrays = {path: array for path, array in flat.items() if array is not None}
            checkpoints.save_weights(folder / _ORIGIN, traverse_util.unflatten_dict(arrays))
        if not devices.is_leader():
            return
        private = files.private_folder(folder)
        for name, records in ((_FEEDBACK, self.feedback), (_EXAMPLES, self.examples)):
            if records:
                write_records(private / name, to_rows(records))
        if self.rubric:
            files.write_text(private / _RUBRIC, self.rubric)
