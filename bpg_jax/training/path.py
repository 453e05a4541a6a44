"""The step sizes and penalties of each epoch: a path from cautious to free."""

from typing import Any

from bpg_jax.training.objective import Caution
from bpg_jax.training.optimiser import Rates

# The penalties at the last epoch, times the number of rated replies: a prior counts for less as
# evidence grows. At the start of the path they are `_PATH` times as strong.
_WEIGHT_PENALTY = 1.0
_BIAS_PENALTY = 0.03
_PATH = 100.0
# A model that has become certain has no gradient left, so this penalty does not weaken.
_SCALE_PENALTY = 0.3
_SHARPENING_PENALTY = 0.02
_SCALE_RATE = 1.5  # Times the bias's, so that the scale has settled when an epoch is judged.


def sharpening_epochs(options: Any) -> int:
    """How many epochs at the start train the logit scale alone: one, or none.

    Sharpening raises the ratings of sampled replies and leaves greedy ones as they were. As a
    candidate of its own, it is the bar that any change to what the model says must clear.
    """
    return int(options.folds > 1 and options.epochs > 3)


def rates_at(number: int, options: Any, replies: int) -> Rates:
    """For the epoch `number`, counted from 0, under resolved `TrainOptions`."""
    scale_rate, first = _SCALE_RATE * options.bias_learning_rate, sharpening_epochs(options)
    remaining = (options.epochs - 1 - number) / (options.epochs - first)
    strength = options.penalty * _PATH**remaining / replies
    rates = Rates(
        weight=options.learning_rate,
        bias=options.bias_learning_rate,
        scale=scale_rate,
        weight_penalty=_WEIGHT_PENALTY * strength,
        bias_penalty=_BIAS_PENALTY * strength,
        scale_penalty=_SCALE_PENALTY * options.penalty,
    )
    if number < first:
        return rates._replace(
            weight=0.0, bias=0.0, scale_penalty=_SHARPENING_PENALTY * options.penalty
        )
    return rates


def caution_at(number: int, options: Any) -> Caution:
    """Full in the first epoch that moves the weights, then fading in step with the penalty."""
    first = sharpening_epochs(options)
    share = _PATH ** -(max(number - first, 0) / (options.epochs - first))
    return Caution(1 - share * (1 - options.ratio_power), share * options.anchor)
