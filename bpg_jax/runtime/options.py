"""How a run is carried out. These may change between a run and its resumption."""

import dataclasses

from bpg_jax.errors import UserError
from bpg_jax.options import Options, option


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunOptions(Options):
    checkpoint_every: int = option(500, "Updates between checkpoints.", at_least=1)
    cache_gb: float = option(
        2.0,
        "Memory for the frozen layers' outputs. Past it they go to disk; 0 recomputes them.",
        at_least=0,
    )
    distributed: bool = option(False, "Join a TPU pod or Slurm job, as JAX detects it.")
    coordinator: str | None = option(None, "Join other hosts through this HOST:PORT instead.")
    num_processes: int = option(1, "With --coordinator: how many processes take part.", at_least=1)
    process_id: int = option(0, "With --coordinator: which of them this is.", at_least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.process_id >= self.num_processes or (
            self.num_processes > 1 > bool(self.coordinator)
        ):
            raise UserError(
                "Several processes need --coordinator=HOST:PORT, --num_processes, and each its own "
                "--process_id from 0."
            )
