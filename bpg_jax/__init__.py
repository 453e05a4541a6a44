"""Improve a chatbot offline from noisy ratings, with Batch Policy Gradient.

The names in `__all__` are the public interface; the modules behind them may move. They load on
first use, so importing the package does not start JAX.
"""

import importlib
from typing import Any

_MODULES = {
    "core.logprobs": ["token_logprobs"],
    "core.returns": ["importance_ratios", "lambda_returns"],
    "core.losses": ["bpg_loss"],
    "core.critic": ["CriticState", "gtd_init", "gtd_step", "gtd_values", "constant_values"],
    "data.columns": ["Columns"],
    "errors": ["UserError"],
    "rating.blind": ["Scale"],
    "rating.model_rater": ["ModelRater"],
    "inference.options": ["Decoding"],
    "judging.options": ["JudgeOptions"],
    "runtime.options": ["RunOptions"],
    "training.options": ["PretrainOptions", "TrainOptions"],
    "jobs.chat": ["Conversation", "chat"],
    "jobs.check": ["check"],
    "jobs.collect": ["collect"],
    "jobs.compare": ["compare"],
    "jobs.demo": ["demo"],
    "jobs.evaluate": ["evaluate"],
    "jobs.example": ["example"],
    "jobs.export": ["export"],
    "jobs.improve": ["improve"],
    "jobs.judge": ["judge"],
    "jobs.predict": ["predict"],
    "jobs.pretrain": ["pretrain"],
    "jobs.propose": ["propose"],
    "jobs.rate": ["rate"],
    "jobs.rate_with": ["rate_with"],
    "jobs.report": ["report"],
    "jobs.sample": ["sample"],
    "jobs.score": ["score"],
    "jobs.train": ["train"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bpg_jax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"bpg_jax.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
