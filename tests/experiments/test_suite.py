"""The suite's tasks and logs, with no model."""

import collections
import dataclasses
import itertools

import numpy as np
import pytest

from bpg_jax.data.reading import read_replies
from bpg_jax.data.writing import write_records
from bpg_jax.inference.outside import everyday
from experiments.suite import arms, desk, notice, ordinary, parts, shop, taxi
from experiments.suite.logs import Logs, read_rows, replies, text_of
from experiments.suite.task import has

OPENERS = [
    f"I feel like having {a}{b}{c}ish food. Please book a cheap spot, if you can find a place."
    for a, b, c in itertools.product("abcdefghijkl", repeat=3)
]
TASKS = {"desk": desk.task(OPENERS)} | {name: make() for name, make in arms.GENERATED.items()}


@pytest.fixture(params=TASKS)
def task(request):
    return TASKS[request.param]


def test_examples_get_full_marks_unless_they_are_cut(task):
    assert len(task.examples) == 3
    for turns, reply in task.examples:
        assert task.reward(task.plain(turns), reply) == 2
        assert task.reward(task.plain(turns), reply, finished=False) < 2


def test_no_stock_reply_and_no_echo_gets_full_marks(task):
    asked = task.prompts["validation"][:50]
    for stock in ["", "Sure, I can help with that.", *(reply for _, reply in task.examples)]:
        assert np.mean([task.reward(task.plain(turns), stock) == 2 for turns in asked]) < 0.05
    for turns in asked:
        for echo in (turns[-1], " ".join(turns).replace("\n", " "), " ".join(turns[::2])):
            assert task.reward(task.plain(turns), echo) < 2


@pytest.mark.parametrize(
    ("name", "example", "reply", "failed"),
    [
        ("desk", 0, "Korean barbecue it is. Can I help?", "asks"),
        ("desk", 0, "Gladly. Which city should I search in?", "takes up"),
        ("shop", 0, "Sorry, Laura. We will refund your teapot.", "remedy"),
        ("shop", 0, "Laura, we will replace, refund or track your teapot.", "remedy"),
        ("shop", 0, "Sorry, Laura. We can't replace your teapot.", "remedy"),
        ("shop", 0, "This is Laura. We will replace your teapot.", "personal"),
        ("shop", 0, "Sorry, Ben. We will replace your teapot.", "personal"),
        ("notice", 0, "The notice says the yoga class costs $12 on Friday.", "nothing else"),
        ("notice", 0, "The notice does not say what the yoga class costs.", "answers"),
        ("notice", 0, "The yoga class costs $12 a head.", "cites"),
        ("taxi", 0, "The airport on Friday or Monday at 6 am. Is that right?", "updates"),
        ("taxi", 0, "The airport on Monday at 6 pm. Is that right?", "remembers"),
        ("taxi", 0, "A taxi to the airport on Monday at 6:00 AM.", "confirms"),
    ],
)
def test_a_near_miss_fails_its_own_check(name, example, reply, failed):
    task = TASKS[name]
    passed = task.passed(task.plain(task.examples[example].turns), reply)
    assert [check for check, ok in passed.items() if not ok] == [failed]


def _right_reply(name, turns):
    if name == "shop":
        customer, item, remedy = shop._gist(turns)
        verb = remedy.removesuffix(r"\w*")
        return f"Sorry, {customer}. We will {verb} your {item}."
    if name == "notice":
        subject, kind, fact = notice._gist(turns)
        said = f"gives {fact} as" if fact else "does not say"
        return f"The notice {said} the {kind} of the {subject} class."
    return "To the {} on {} at {}m. Is that right?".format(*taxi._gist(turns))


@pytest.mark.parametrize("name", arms.GENERATED)
def test_full_marks_are_within_reach_and_never_repeat(name):
    task = TASKS[name]
    for split, prompts in task.prompts.items():
        right = {_right_reply(name, turns): turns for turns in prompts[:200]}
        assert all(task.reward(task.plain(turns), reply) == 2 for reply, turns in right.items())
        assert split == "train" or len(right) == 200


def test_splits_are_disjoint_and_hold_no_example(task):
    every = [*itertools.chain(*task.prompts.values()), *(turns for turns, _ in task.examples)]
    assert len(set(every)) == len(every)
    assert (len(task.prompts["validation"]), len(task.prompts["test"])) == (200, 700)


def test_raters_differ_by_their_leniency():
    task, chance, given = TASKS["shop"], np.random.default_rng(0), collections.defaultdict(list)
    for _ in range(3000):
        row = task.rate(1.0, chance)
        given[row["rater"]].append(row["rating"])
    assert sorted(map(np.mean, given.values())) == pytest.approx([0.7, 1.0, 1.3], abs=0.08)


@pytest.fixture
def logs(tmp_path):
    task = TASKS["shop"]
    train = task.prompts["train"]
    banks = {"plain": map(task.plain, train[:300]), "hinted": map(task.hinted, train[300:450])}
    for name, prompts in banks.items():
        rows = (
            {
                "prompt": prompt,
                "completion": [{"role": "assistant", "content": f"We wrote this {name} reply."}],
                "finish_reason": "stop",
                "sample_id": f"{name}-{n}-{draw}",
                "token_ids": [1],
                "logprobs": [-1.0],
            }
            for n, prompt in enumerate(prompts)
            for draw in range(2)
        )
        write_records(tmp_path / f"bank-{name}.jsonl", rows)
    return Logs(task, tmp_path, "no model")


def test_the_mixed_log_hides_its_hints(logs):
    rows = read_rows(logs.mixed(0))
    assert len(read_replies(logs.mixed(0))) == 600
    assert ["hinted" in text_of(row) for row in rows] == [False] * 300 + [True] * 300
    assert all(("logprobs" in row) == ("plain" in text_of(row)) for row in rows)
    assert all(row["prompt"] == logs.task.plain((row["prompt"][-1]["content"],)) for row in rows)
    assert rows == read_rows(logs.mixed(0)) != read_rows(logs.mixed(1))


def test_shuffling_moves_only_the_ratings(logs):
    mixed, shuffled = read_rows(logs.mixed(0)), read_rows(logs.shuffled(0))
    assert [row["sample_id"] for row in mixed] == [row["sample_id"] for row in shuffled]
    before, after = ([row["rating"] for row in rows] for rows in (mixed, shuffled))
    assert before != after
    assert sorted(before) == sorted(after)


def test_stored_replies_to_other_prompts_are_refused(logs):
    with pytest.raises(SystemExit, match="other prompts"):
        replies(logs.model, [logs.task.plain(("Hello",))], logs.folder / "bank-plain.jsonl")


def test_only_waves_show_a_judge_what_the_start_never_wrote(logs, tiny_model):
    rows = (
        {
            "prompt": logs.task.plain(turns),
            "completion": [{"role": "assistant", "content": text}],
            "finish_reason": "stop",
        }
        for turns in logs.task.prompts["train"][-300:]
        for text in ("No.", "Never.", _right_reply("shop", turns))
    )
    write_records(logs.folder / "bank-bot.jsonl", rows)
    scores = parts.Study(dataclasses.replace(logs, model=tiny_model), "bot", None).run(0)
    assert scores["default"] == scores["the truth as judge"] == 2
    assert scores["no judge"] == pytest.approx(2 / 3)
    assert scores["one wave"] < 2


def test_train_flags_keep_their_types():
    settings = arms.parse_settings(["a=1", "b=3e-4", "c=false", "d=paper"])
    assert settings == {"a": 1, "b": 3e-4, "c": False, "d": "paper"}


def test_no_ordinary_question_holds_its_answer():
    for questions in ordinary.QUESTIONS.values():
        assert not any(has(key, question) for question, key in questions.items())
        assert not questions.keys() & set(everyday())
