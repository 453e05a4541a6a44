"""Files that are read together each keep their own scale of ratings."""

import collections
import os
from collections.abc import Iterable

from bpg_jax.data.containers.text import Row
from bpg_jax.data.fields.numbers import is_thumb
from bpg_jax.data.records import Feedback
from bpg_jax.data.scales import clash
from bpg_jax.errors import UserError


class FileScales:
    """True if there is anything to do: there are several files, or `text` gives a scale."""

    def __init__(self, text: str | None, files: list[str]) -> None:
        self.are_several = len(files) > 1
        self._stated: dict[str, str] = {}
        # The ratings that state no scale, by what they measure and then by file.
        self._unstated: dict[object, dict[str, set[float]]] = collections.defaultdict(dict)
        for part in text.split(",") if text else ():
            name, _, scale = part.strip().rpartition("=")
            meant = [x for x in files if not name or name in (x, os.path.basename(x))]
            # A command may read its files one at a time, so a name need not be among these.
            if not scale or not (meant or os.path.exists(name)):
                raise UserError(
                    f"--rating_scale has {part!r}. Write '1 to 5', or a scale for each file by "
                    f"its path, as in '{files[0]}=1 to 5'."
                )
            self._stated |= dict.fromkeys(meant, scale)

    def __bool__(self) -> bool:
        return self.are_several or bool(self._stated)

    def fill(self, row: Row, file: str) -> None:
        """Gives the row its file's scale, or that of a thumb, unless it has its own."""
        given = row.get("label") if row.get("rating") is None else row["rating"]
        scale = self._stated.get(file) or (self.are_several and is_thumb(given) and "0 to 1")
        if scale and row.get("scale") is None:
            row["scale"] = scale

    def add(self, file: str, feedback: Iterable[Feedback]) -> None:
        for entry in feedback:
            if entry.scale is None and entry.kind in ("rating", "conversation"):
                measure = self._unstated[entry.kind, entry.criterion, entry.by_model]
                measure.setdefault(file, set()).add(entry.value)

    def finish(self) -> None:
        if problem := next(filter(None, map(clash, self._unstated.values())), None):
            raise UserError(problem)
