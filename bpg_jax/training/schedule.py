"""Each epoch's step sizes, penalties and weights on the logged replies: cautious, then free."""

from bpg_jax.training.optimiser import Rates
from bpg_jax.training.options import WITHOUT_RATIOS
from bpg_jax.training.recipe import Recipe
from bpg_jax.training.trainer import Weighting


def sharpening_epochs(recipe: Recipe) -> int:
    """How many epochs at the start train the logit scale alone: one, or none.

    Sharpening raises the ratings of sampled replies and leaves greedy ones as they were. As a
    candidate of its own, it is the bar that any change to what the model says must clear.
    Adapters leave the scale alone, since an adapter's file has no place for it.
    """
    return int(recipe.folds > 1 and recipe.epochs > 3 and not recipe.lora_rank)


def rates_at(epoch: int, recipe: Recipe, replies: int) -> Rates:
    """Epochs are counted from 0."""
    penalties, first = recipe.penalties, sharpening_epochs(recipe)
    remaining = (recipe.epochs - 1 - epoch) / (recipe.epochs - first)
    strength = recipe.penalty * penalties.span**remaining / replies
    rates = Rates(
        weight=recipe.learning_rate,
        bias=recipe.bias_learning_rate,
        scale=penalties.scale_rate * recipe.bias_learning_rate,
        weight_penalty=penalties.weight * strength,
        bias_penalty=penalties.bias * strength,
        scale_penalty=penalties.scale * recipe.penalty,
    )
    if epoch < first:
        return rates._replace(
            weight=0.0, bias=0.0, scale_penalty=penalties.sharpening_scale * recipe.penalty
        )
    return rates


def weighting_at(epoch: int | None, recipe: Recipe) -> Weighting:
    """The method's ratios, as they are in `epoch` or, for None, before any tempering.

    Where q is a guess, BPG tempers them and anchors the reply: fully in the first epoch that moves
    the weights, then less and less, in step with the penalty.
    """
    if recipe.method in WITHOUT_RATIOS:
        return Weighting(known_power=0.0, guessed_power=0.0)
    if recipe.method != "bpg" or epoch is None:
        return Weighting()
    first = sharpening_epochs(recipe)
    share = recipe.penalties.span ** -(max(epoch - first, 0) / (recipe.epochs - first))
    return Weighting(
        guessed_power=1 - share * (1 - recipe.ratio_power), guessed_anchor=share * recipe.anchor
    )
