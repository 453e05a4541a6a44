"""The folder of an `improve` run. Its work is in `private/waves`, and the model comes last."""

import dataclasses
import json
import os
from typing import Any

from bpg_jax import files
from bpg_jax.errors import UserError
from bpg_jax.models.sources import WHEREABOUTS

Row = dict[str, Any]

FORMAT = 1
TEST = "test"  # In place of a wave's number.
_MARK, _WORK = "improve.json", f"{files.PRIVATE}/waves"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Learned:
    """A wave whose ratings are in, and what came of them."""

    ratings: int
    own_rating: float | None  # The mean over the bot's own replies.
    correlation: float | None  # Of the judge, with held-out ratings.
    has_pattern: bool
    improved: bool
    had_time: bool  # Training was not stopped by the clock.
    # The judge's forecast for the bot after this wave against the start, and its standard error.
    gain: float | None
    error: float | None


@dataclasses.dataclass
class State:
    waves: list[Learned] = dataclasses.field(default_factory=list)
    models: list[int] = dataclasses.field(default_factory=list)  # The waves that wrote one.
    stopped_by: str = ""  # "ratings", "no gain", "closed" or "nothing new", once it has stopped.
    is_moving: bool = False  # The kept model is ready to move to the top of the folder.
    test_ratings: int | None = None  # Once the blind test is over.
    seconds: float = 0.0  # Of computing,
    training_seconds: float = 0.0  # and the part of that which was training.
    minutes: float | None = None  # Given to the training that is under way, so that it can resume.
    before: list[tuple[str, bool]] = dataclasses.field(default_factory=list)  # On watched prompts.
    examples: list[dict[str, str]] = dataclasses.field(default_factory=list)
    tastes: list[str] = dataclasses.field(default_factory=list)

    @property
    def improved(self) -> bool:
        return any(wave.improved for wave in self.waves)

    @property
    def kept(self) -> int | None:
        """The wave whose model is the result: the last that changed it, if any did."""
        changed = [number for number in self.models if self.waves[number - 1].improved]
        return max(changed or self.models, default=None)


class WaveFolder:
    """`identity` is all that decides the run but its raters. It holds no path or users' text."""

    def __init__(self, out: files.PathLike, identity: dict[str, Any]) -> None:
        self.name, self.path = out, files.as_path(out)
        self.work = self.path / _WORK
        self.page = self.path / files.PRIVATE / "progress.html"
        self._identity = json.loads(json.dumps({"format": FORMAT, **identity}))
        self._refuse_other_work()
        self.state = State()
        if (path := self.work / "state.json").exists():
            try:
                stored = files.read_json(path)
                self.state = State(**stored | {"waves": [Learned(**x) for x in stored["waves"]]})
            except (KeyError, TypeError):
                raise UserError(f"{path} is damaged. Restore it.") from None
        elif self.has_model:
            raise UserError(f"{out} holds a model, but not its {path.name}. Choose another --out.")

    @property
    def has_model(self) -> bool:
        return (self.path / "model.json").exists()

    def claim(self) -> None:
        files.write_json(self.path / _MARK, self._identity)
        files.private_folder(self.path)
        self.save()

    def save(self) -> None:
        files.write_json(self.work / "state.json", dataclasses.asdict(self.state))

    def asked(self, wave: int | str) -> files.Path:
        return self.work / f"{wave}.jsonl"

    def rated(self, wave: int | str) -> files.Path:
        return rated_file(self.path, wave)

    def model(self, wave: int) -> files.Path:
        return self.work / f"model-{wave}"

    def drop_models(self, *, but: set[int | None]) -> None:
        for wave in set(self.state.models) - but:
            files.remove(self.model(wave))

    def publish(self, model: files.Path) -> None:
        """Moves a model's files here, with model.json last. After a kill it moves the rest."""
        if (note := model / WHEREABOUTS).exists() and (base := files.read_json(note))["beside"]:
            files.write_json(note, base | {"beside": os.path.relpath(base["path"], self.path)})
        private = model / files.PRIVATE
        items = [*(private.iterdir() if private.exists() else ()), *model.iterdir()]
        for item in sorted(items, key=lambda x: x.name == "model.json"):
            if item != private:
                item.replace(self.path / item.relative_to(model))
        files.flush(self.path, deep=False)

    def _refuse_other_work(self) -> None:
        if self.path.is_file():
            raise UserError(f"{self.path} is a file. Give --out the name of a new folder.")
        if not (self.path / _MARK).exists():
            if self.path.exists() and any(x.name != ".lock" for x in self.path.iterdir()):
                raise UserError(f"{self.path} already holds other files. Choose another --out.")
            return
        stored = files.read_json(self.path / _MARK)
        names = [name for name in {**stored, **self._identity} if name != "plan"]
        if changed := [name for name in names if stored.get(name) != self._identity.get(name)]:
            if not self.asked(1).exists():  # It failed before anyone was asked anything.
                files.remove(self.work)
                return
            raise UserError(
                f"{self.path} holds another run, which differs in: {', '.join(changed)}. To go on "
                "with it, give the flags that began it. For a new one, choose another --out."
            )


def begun_waves(out: files.PathLike) -> dict[str, Any] | None:
    """The identity of the run in `out`, once it has asked for ratings."""
    path = files.as_path(out)
    has_begun = (path / _MARK).exists() and (path / _WORK / "1.jsonl").exists()
    return files.read_json(path / _MARK) if has_begun else None


def rated_file(out: files.Path, wave: int | str) -> files.Path:
    """Of a wave, of the blind test, or of its "baseline" or "candidate" alone."""
    return out / _WORK / f"{wave}.rated.jsonl"


def rows_in(path: files.Path) -> list[Row]:
    try:
        return [json.loads(line) for line in path.read_bytes().splitlines()]
    except (FileNotFoundError, ValueError) as error:
        raise UserError(f"{path} is missing or damaged ({error}). Restore it.") from None
