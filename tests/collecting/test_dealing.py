"""Who is asked what, with no server."""

import collections
import random

import pytest

from bpg_jax import UserError
from bpg_jax.data.reading import read_replies
from bpg_jax.rating.blind import Scale, Terms
from bpg_jax.rating.collecting import desk as desk_module
from bpg_jax.rating.collecting import results
from bpg_jax.rating.collecting.desk import Desk
from bpg_jax.rating.collecting.round import Round
from bpg_jax.rating.collecting.store import Store
from tests.collecting.conftest import plan_of, replies


def begun(raters, prompts=8, path="unsaved", **plan):
    current = Round(Store(str(path)))
    current.begin(Terms(Scale()))
    current.add_raters(raters)
    return current, current.add_wave(plan_of(replies(prompts), **plan)), Desk(current)


def work(current, desk, rater, value=1, *, is_helping=False):
    while question := desk.show(rater, is_helping=is_helping):
        current.answer(rater, question.key, value, "")


def counts(current):
    answers = results.answers_of(current)
    return collections.Counter(given.key for given in answers if given.value is not None)


@pytest.mark.parametrize(("raters", "overlap"), [(1, None), (3, 0.25), (5, None)])
def test_work_is_dealt_evenly_and_a_prompt_stays_with_its_raters(raters, overlap):
    _, wave, _ = begun([f"r{n}" for n in range(raters)], 120, overlap=overlap)
    dealt = {(wave.questions[key].prompt, tuple(names)) for key, names in wave.due.items()}
    assert (len(wave.due), len(dealt)) == (240, 120)
    loads = list(map(len, wave.queues.values()))
    shared = {sum(len(wave.due[key]) == 2 for key in own) for own in wave.queues.values()}
    assert (max(loads) - min(loads) <= 2, shared) == (True, {0 if raters == 1 else 40})


@pytest.mark.parametrize("seed", range(20))
def test_each_question_is_asked_as_often_as_planned_whatever_raters_do(seed, tmp_path):
    """They work at once, skip and help, and the process starts again now and then."""
    chance, names, path = random.Random(seed), ["ana", "ben", "chi", "dev"], tmp_path / "round"
    current, wave, desk = begun(names, path=path, overlap=0.5)
    current.store.save()
    showing, skipped, asked = {}, set(), []
    while not wave.is_over:
        rater = chance.choices(names, [8, 8, 2, 1])[0]
        if question := showing.pop(rater, None):
            is_skip = question.key not in skipped and chance.random() < 0.2
            skipped |= {question.key} if is_skip else set()
            current.answer(rater, question.key, None if is_skip else 1, "")
            asked.append((rater, question.key))
        showing[rater] = desk.show(rater, is_helping=True)
        if chance.random() < 0.1:
            current.store.close()
            before, current = wave.due, Round(*Store.load(str(path)))
            wave, desk, showing = current.waves[0], Desk(current), {}
            assert wave.due == before
    assert counts(current) == {key: question.times for key, question in wave.questions.items()}
    assert len(asked) == len(set(asked))
    current.store.close()


def test_a_question_that_three_skip_is_given_up():
    current, wave, desk = begun(list("abcde"), 1, overlap=0)
    for rater in "abcde":
        work(current, desk, rater, None)
    assert (wave.is_over, len(results.answers_of(current))) == (True, 2 * 3)


def test_what_an_absent_rater_left_on_screen_goes_to_a_helper_in_time(monkeypatch):
    current, wave, desk = begun(["ana", "ben"], overlap=0)
    desk.show("ben", is_helping=False)
    work(current, desk, "ana", is_helping=True)
    assert wave.left == 2
    monkeypatch.setattr(desk_module, "_HELD", 0)
    work(current, desk, "ana", is_helping=True)
    assert (wave.is_over, set(counts(current).values())) == (True, {1})


def test_undo_asks_again_even_after_someone_else_has_answered():
    current, _, desk = begun(["ana", "ben"], overlap=0)
    key = desk.show("ana", is_helping=False).key
    current.answer("ana", key, 0, "")
    current.answer("ben", key, 2, "")  # From a page that had been left open.
    current.undo("ana", key)
    assert desk.show("ana", is_helping=False).key == key


def test_a_complete_wave_is_reopened_only_by_setting_a_rater_aside():
    current, wave, desk = begun(["ana", "ben", "chi"], 9, overlap=0)
    for rater in current.raters:
        work(current, desk, rater)
    current.add_raters(["dev"])
    current.undo("ana", next(reversed(current.by_rater["ana"])))
    assert (wave.is_over, counts(current).total()) == (True, 18)
    current.put_aside("ben")
    assert (wave.left, counts(current).total()) == (6, 12)
    current.put_aside("ben", False)
    assert (wave.is_over, counts(current).total()) == (True, 18)
    current.close()
    for change in (lambda: current.put_aside("ben"), lambda: current.add_wave(plan_of(replies(1)))):
        with pytest.raises(UserError, match="closed"):
            change()


def test_a_later_wave_has_its_own_questions_and_rows():
    current, first, desk = begun(["ana"], 2)
    work(current, desk, "ana", 2)
    rows = replies(3)  # Two of its prompts are the first wave's.
    second = current.add_wave(plan := plan_of(rows, side_by_side=True, is_blind=True))
    assert (current.add_wave(plan) is second, first.is_over, second.left) == (True, True, 3)
    work(current, desk, "ana", 0.5)
    written = results.wave_rows(current, second, {"all": read_replies(rows)})["all"]
    assert [(x["outcome"], x["wave"], x["blinded_by"]) for x in written] == [("tie", 2, "bpg")] * 6
