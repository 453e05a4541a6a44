"""Which everyday requests lie outside a task, and that training leaves those be."""

import numpy as np
import pytest

import bpg_jax
from bpg_jax.data.examples import Examples
from bpg_jax.data.records import Message, Record
from bpg_jax.inference.outside import are_outside, everyday, openings, outside_requests
from bpg_jax.inference.scoring import score_examples
from bpg_jax.models.folder import load_model
from tests.models.huggingface_folders import write_model

NONE, NO_ROWS = Examples([], [], []), np.zeros((0, 0))
DAYS = [f"Day {day}?" for day in range(40, 120)]


def clouds(seed, apart):
    """Far more columns than rows, as a model's states have."""
    requests, own = np.random.default_rng(seed).normal(size=(2, 80, 500))
    own[:, :50] += apart
    return requests, own


@pytest.mark.parametrize("seed", range(5))
def test_two_sets_of_one_kind_do_not_lie_apart(seed):
    assert not are_outside(*clouds(seed, 0), NO_ROWS).any()


@pytest.mark.parametrize("seed", range(5))
def test_requests_that_are_like_the_task_are_left_out(seed):
    requests, own = clouds(seed, 2)
    requests[:10, :50] += 2.5
    assert are_outside(requests, own, NO_ROWS).tolist() == [False] * 10 + [True] * 70


def test_an_everyday_example_or_a_share_of_everyday_prompts_frees_them_all():
    (requests, own), (others, alike) = clouds(0, 2), clouds(1, 2)
    assert are_outside(requests, own, alike[:3]).all()
    assert are_outside(requests, own, 0.6 * others[:3] + 0.4 * alike[:3]).all()
    assert not are_outside(requests, own, np.r_[alike[:3], others[:3]]).any()
    assert are_outside(requests, np.r_[own, others[:1]], NO_ROWS).all()
    assert not are_outside(requests, np.r_[own, others[:16]], NO_ROWS).any()


@pytest.fixture(scope="module")
def bot(tmp_path_factory):
    """It answers everything with "b", or now and then with "a"."""
    folder = tmp_path_factory.mktemp("outside")
    write_model(folder / "base", num_hidden_layers=2, max_position_embeddings=256)
    talk = [{"prompt": x, "completion": y} for x in (*DAYS, *everyday()) for y in "abb"]
    flags = {"steps": 80, "learning_rate": 0.03, "batch_size": 32, "trainable_layers": 1}
    bpg_jax.pretrain(talk, folder / "bot", model=folder / "base", **flags)
    return folder / "bot"


def test_most_are_asked_as_the_team_s_users_would_ask(bot):
    system = Message("system", "Be brief.", tools='[{"name": "book"}]')
    prompts = [Record(prompt=(system, Message("user", day))) for day in DAYS]
    requests = outside_requests(model := load_model(bot), prompts, NONE, NONE)
    assert {x.prompt[:-1] for x in requests[::4]} == {()}
    assert {x.prompt[:-1] for x in requests[1::4]} == {(system,)}
    assert {x.last_turn for x in requests} <= set(everyday())

    found = openings(model, requests[:6], 8)
    replies = Examples(requests[:6], [x.prompt for x in found], [x.reply for x in found])
    for opening, scores in zip(found, score_examples(model, replies), strict=True):
        assert opening.logprobs == pytest.approx(scores, abs=1e-4)


def test_a_bot_that_speaks_first_has_no_prompt_to_compare_them_with(bot):
    prompts = [Record(prompt=(Message("system", day),)) for day in DAYS]
    assert outside_requests(load_model(bot), prompts, NONE, NONE) == []


def test_training_leaves_them_as_they_were(bot, tmp_path):
    def changed(name, **flags):
        given = {"prompts": [{"prompt": x} for x in DAYS], "rounds": 10, "learning_rate": 1e-3}
        bpg_jax.train(bot, None, tmp_path / name, reward=lambda _, x: x == "a", **given | flags)
        asked = [{"prompt": x} for x in (*DAYS, *everyday())]
        rows = bpg_jax.sample(tmp_path / name, asked, temperature=0, max_tokens=4).records
        said = [row["completion"] != "b" for row in rows]
        return np.mean(said[: len(DAYS)]), np.mean(said[len(DAYS) :])

    (inside, outside), (_, freed) = changed("kept", keep_weight=20), changed("free", keep_weight=0)
    assert outside < 0.3 < 0.8 < min(inside, freed)
