import pytest

from bpg_jax import TrainOptions
from bpg_jax.training.recipe import Recipe
from bpg_jax.training.schedule import rates_at, weighting_at


def caution_at(epoch, recipe):
    weighting = weighting_at(epoch, recipe)
    return weighting.guessed_power, weighting.guessed_anchor


def path(**settings):
    options = Recipe.of(TrainOptions(**settings))
    return [rates_at(number, options, replies=1000) for number in range(options.epochs)]


def test_the_first_epoch_only_sharpens_and_then_the_penalty_weakens():
    first, *rest = path()
    assert (first.weight, first.bias) == (0, 0)
    assert 0 < first.scale_penalty < rest[0].scale_penalty
    penalties = [rates.weight_penalty for rates in rest]
    assert penalties == sorted(set(penalties), reverse=True)
    assert penalties[-1] == pytest.approx(1 / 1000)


@pytest.mark.parametrize("settings", [{"folds": 1}, {"epochs": 3}, {"preset": "paper"}])
def test_a_short_or_unchecked_run_spends_no_epoch_on_sharpening(settings):
    assert all(rates.weight > 0 for rates in path(**settings))


def test_caution_is_full_when_the_weights_first_move_and_fades_with_the_penalty():
    options, rates = Recipe.of(TrainOptions(ratio_power=0.2, anchor=0.5)), path()
    assert caution_at(0, options) == caution_at(1, options) == pytest.approx((0.2, 0.5))
    for number in range(2, options.epochs):
        share = rates[number].weight_penalty / rates[1].weight_penalty
        assert caution_at(number, options) == pytest.approx((1 - 0.8 * share, 0.5 * share))
