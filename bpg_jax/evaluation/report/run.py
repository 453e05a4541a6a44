"""What a model folder says of the run that wrote it, whichever release that was."""

import dataclasses
from typing import Any

from bpg_jax import files
from bpg_jax.data.containers.text import parse_json
from bpg_jax.errors import UserError
from bpg_jax.runtime.run_folder import stored_run


@dataclasses.dataclass(frozen=True)
class Run:
    name: str  # The folder's.
    stored: dict[str, Any]  # Its run.json.
    metrics: list[dict[str, float]]
    # These hold text, so a folder that was shared has none.
    review: dict[str, Any] | None
    judge: dict[str, Any] | None

    @classmethod
    def read(cls, model: files.PathLike) -> "Run":
        folder = files.as_path(model)
        if (stored := stored_run(folder)) is None:
            raise UserError(
                f"{model} holds no run: it has no run.json. Give --model the --out of `bpg train` "
                "or `bpg pretrain`, or leave it out to compare any two bots."
            )
        if "result" not in stored:
            raise UserError(
                f"The run in {model} has not finished. Run its command again to resume it."
            )
        history = folder / "metrics.jsonl"
        lines = (
            history.read_bytes().decode(errors="replace").splitlines() if history.exists() else []
        )
        private = folder / files.PRIVATE
        return cls(
            name=folder.name,
            stored=stored,
            metrics=[parse_json(line, str(history)) for line in lines if line.strip()],
            review=_first(private / "review.json", folder / "review.json"),
            judge=_first(private / "judge.json") or stored["result"].get("judge"),
        )

    @property
    def result(self) -> dict[str, Any]:
        return self.stored["result"]

    @property
    def is_pretraining(self) -> bool:
        return self.stored["command"] == "pretrain"

    @property
    def is_unchanged(self) -> bool:
        return not self.is_pretraining and self.result["improved"] is False

    @property
    def clock(self) -> str:
        return "epoch" if any("step" not in row for row in self.metrics) else "step"

    @property
    def kept(self) -> int | None:
        """The `clock` at which the weights were taken."""
        if self.is_pretraining:
            return self.result["step"]
        if self.clock == "epoch":
            return self.result["selected_epoch"]
        checks = [int(row["step"]) for row in self.metrics if row.get("kept")]
        return max(checks, default=None)

    @property
    def forecast(self) -> tuple[float, float] | None:
        """The gain that the judge or reward function expects, and its standard error."""
        part = self.result.get("rehearsal") or {}
        gain, error = part.get("expected_gain"), part.get("expected_error")
        return None if gain is None or error is None else (gain, error)


def _first(*paths: files.Path) -> Any:
    return next((files.read_json(path) for path in paths if path.exists()), None)
