import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest

from bpg_jax.core.ragged import Ragged
from bpg_jax.data.examples import Examples
from bpg_jax.data.records import Message, Record
from bpg_jax.inference.features import pooled_states
from bpg_jax.judging import kernels
from bpg_jax.judging.description import MEASUREMENTS, describe, word_rarity
from bpg_jax.judging.fitting import fit_judge
from bpg_jax.judging.recipe import JudgeRecipe

RECIPE = JudgeRecipe()


class Replies:
    """Random replies, and their worth: token 0 earns a point and token 1 loses one."""

    def __init__(self, count, seed, copies=1):
        chance = np.random.default_rng(seed)
        ids = [chance.choice(12, chance.integers(2, 7), replace=False) for _ in range(count)]
        rows = np.arange(count).repeat(copies)
        self.ids, self.prompts = [ids[row] for row in rows], list(rows[:, None] + count * seed)
        self.states = chance.normal(size=(count, 3, 4)).astype(np.float32)[rows]
        self.logprobs = [-np.ones(len(x)) for x in self.ids]
        self.worth = np.array([float(0 in x) - float(1 in x) for x in self.ids])
        self.noisy = self.worth + chance.normal(0, 0.7, len(rows))

    def examples(self, means, votes=1, conversations=None):
        names = range(len(means)) if conversations is None else conversations
        rows = zip(means, np.broadcast_to(votes, len(means)), names, strict=True)
        asked = (Message("user", "hi"),)
        records = [Record(prompt=asked, ratings=(x,) * n, conversation=f"{c}") for x, n, c in rows]
        return Examples(records, self.prompts, self.ids)

    def judge(self, *ratings, recipe=RECIPE, **more):
        rated = self.examples(*ratings, **more)
        return fit_judge(rated, self.logprobs, self.states, recipe, centre_raters=True, seed=0)

    def described(self):
        return describe(self.examples(self.worth), self.logprobs, self.states, np.ones(2**16))


@pytest.mark.parametrize("anchors", [2048, 100])
def test_it_averages_the_noise_out_and_knows_its_own_error(anchors):
    known, new = Replies(300, 0), Replies(300, 1)
    judge = known.judge(known.noisy, recipe=dataclasses.replace(RECIPE, anchors=anchors))
    values, errors = judge.predict(new.described())
    assert np.std(values - new.worth) < 0.3
    assert np.mean(np.abs(values - new.worth) < 2 * errors) > 0.9
    assert errors.mean() < 0.45


def test_replies_with_more_votes_count_for_more():
    known, new, votes = Replies(300, 0), Replies(300, 1), np.where(np.arange(300) % 4, 1, 100)
    noisy = known.worth + np.random.default_rng(2).normal(0, 2 / np.sqrt(votes))
    counted, blind = (known.judge(noisy, n).ratings(new.described()) for n in (votes, 1))
    assert np.std(counted - new.worth) < np.std(blind - new.worth) / 2


def test_a_conversation_s_own_ratings_never_foretell_it():
    """Each reply is there three times with one random rating, which leave-one-out would find."""
    known, means = Replies(100, 0, copies=3), np.random.default_rng(1).normal(size=100).repeat(3)
    assert not known.judge(means, conversations=np.arange(300) // 3).summary.trusted
    assert known.judge(means).summary.trusted


def test_noise_is_not_trusted():
    known, noises = Replies(300, 0), np.random.default_rng(3).normal(size=(12, 300))
    scores = [known.judge(noise).summary.z for noise in noises]
    assert max(scores) < RECIPE.evidence
    assert np.std(scores) < 1.3


def test_the_doubt_about_a_gain_does_not_average_out_over_copies_of_one_reply():
    known = Replies(300, 0)
    judge, replies = known.judge(known.noisy), known.described()
    one, many = (judge.gain(replies.take([0] * n), replies.take([1] * n)) for n in (1, 30))
    assert many == pytest.approx(one)
    assert one[0] == pytest.approx(np.diff(judge.ratings(replies.take([0, 1])))[0])
    assert one[1] > 0.01
    assert judge.gain(replies, replies) == pytest.approx((0, 0), abs=1e-6)


def test_own_kernel_is_the_diagonal():
    described = Replies(20, 0).described()
    scaled, weights = kernels.Scaling.of(described)(described), np.arange(1.0, 9)
    whole = kernels.kernel(weights, scaled, scaled)
    np.testing.assert_allclose(kernels.own_kernel(weights, scaled), whole.diagonal(), rtol=1e-5)
    assert np.linalg.eigvalsh(whole).min() > -1e-5


def test_the_measurements_of_a_reply():
    prompt = (Message("user", "soup please"), Message("assistant", "ok"), Message("user", "Pie!"))
    record = Record(prompt=prompt, completion="pie pie and soup", finished=False)
    examples = Examples([record], [np.arange(9)], [np.array([5, 5, 5, 6])])
    described = describe(examples, [np.full(4, -0.5)], np.zeros((1, 3, 2)), np.ones(2**16))
    expected = [4, np.log(4), -2, -0.5, 0, 0.5, 0.25, 1, 1 / 3, 0.5, 2 / 3, 1, np.log(9)]
    assert dict(zip(MEASUREMENTS, described.measurements[0], strict=True)) == pytest.approx(
        dict(zip(MEASUREMENTS, expected, strict=True))
    )
    assert sorted(described.tokens.data) == pytest.approx([1, 3**0.5])
    assert sorted(set(word_rarity([record]))) == pytest.approx(np.log([1, 1.5, 3]))


def test_states_are_pooled_after_each_token_whatever_the_padding_holds():
    states = jnp.array([1, 2, 4, 8, np.nan, np.nan])[:, None]
    pooled = pooled_states(states, Ragged(jnp.array([3, 1]), capacity=6, longest=4))
    np.testing.assert_array_equal(pooled[..., 0], [[1, 3, 4], [8, 0, 8]])
