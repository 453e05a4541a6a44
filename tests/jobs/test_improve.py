"""`propose` and `improve`, with a simulated rater who likes being served."""

import collections
import json

import pytest

import bpg_jax
from bpg_jax.data.reading import read_prompts, read_replies
from bpg_jax.data.records import Message, Record
from bpg_jax.jobs import proposer
from bpg_jax.jobs.taught import Taught
from bpg_jax.jobs.waves import loop
from bpg_jax.jobs.waves.account import advice, has_stalled
from bpg_jax.jobs.waves.blind_test import apart_from, set_aside
from bpg_jax.jobs.waves.folder import Learned, WaveFolder
from bpg_jax.models.folder import load_model
from bpg_jax.models.seen import trained_on
from tests.support import lines

BRIEF = {"ratings": 80, "test_ratings": 40, "rounds": 3, "learning_rate": 0.003}
RUBRIC = "Serve the zucchini."


class Rater:
    """It answers the calls numbered in `faults` as they say, once."""

    def __init__(self, faults=()):
        self.asked, self.faults = [], dict(faults)

    def __call__(self, prompt, reply):
        if (fault := self.faults.pop(len(self.asked), None)) is not None:
            return fault()
        self.asked.append((prompt, reply))
        return 2 * ("here" in reply)


@pytest.fixture(scope="module")
def run(tiny_model, conversations, tmp_path_factory):
    """A run that was stopped twice by its rater, and once as the model was moved into place."""
    out = tmp_path_factory.mktemp("improve") / "out"
    rater, errors = Rater({7: lambda: 1 / 0, 50: lambda: "fine"}), []

    def again(**flags):
        flags = BRIEF | {"rubric": RUBRIC} | flags
        return bpg_jax.improve(tiny_model, conversations, out, rater=rater, **flags)

    def half_published(folder, model):
        (model / "weights").replace(folder.path / "weights")
        raise KeyboardInterrupt

    for wave in (1, 2):
        with pytest.raises(bpg_jax.UserError) as caught:
            again()
        errors.append((str(caught.value), len(lines(out / f"private/waves/{wave}.rated.jsonl"))))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(WaveFolder, "publish", half_published)
        with pytest.raises(KeyboardInterrupt):
            again()
    return again(), out, rater, errors, again


def test_it_improves_within_its_budgets_and_asks_nothing_twice(run):
    result, out, rater, _, again = run
    assert (result.verdict, result.against, result.comparison.blind) == ("better", "start", True)
    assert [wave.ratings for wave in result.waves] == [40, 40]
    assert len(rater.asked) == len(set(rater.asked)) == 80 + result.test_ratings <= 120
    assert result.waves[-1].gain > 0
    assert again() == result
    assert len(rater.asked) == 80 + result.test_ratings
    sides = (out / f"private/waves/{side}.rated.jsonl" for side in ("baseline", "candidate"))
    assert bpg_jax.compare(*sides) == result.comparison
    with pytest.raises(bpg_jax.UserError, match="differs in: ratings"):
        again(ratings=90)


def test_a_failing_rater_stops_it_with_the_cause_and_every_rating_kept(run):
    (raised, first), (nonsense, second) = run[3]
    assert "ZeroDivisionError" in raised
    assert "'fine'" in nonsense
    assert (first, second) == (7, 10)


def test_the_result_is_one_model_that_knows_every_rating_and_no_test_prompt(run, tmp_path):
    _, out, rater, *_ = run
    taught, test = Taught.read(out), read_prompts(out / "private/waves/test.jsonl")
    assert {(x.last_turn, x.completion) for x in taught.feedback} == set(rater.asked[:80])
    assert sum(len(x.feedback) for x in taught.feedback) == 80
    assert taught.rubric == RUBRIC
    assert not any(trained_on(test, out))
    assert all(trained_on(taught.feedback, out))
    assert list(out.rglob("model.json")) == [out / "model.json"]
    bpg_jax.report(out, tmp_path / "report.html")


def test_users_text_is_only_in_the_private_part(run):
    out = run[1]
    assert "here is your" in (out / "private/progress.html").read_text()
    for path in out.rglob("*"):
        if path.is_file() and "private" not in path.relative_to(out).parts:
            assert not any(text in path.read_bytes() for text in (b" wants ", b"zucchini")), path


def test_ratings_that_are_all_alike_keep_the_model_and_buy_no_test(
    tiny_model, conversations, tmp_path
):
    result = bpg_jax.improve(tiny_model, conversations, tmp_path, rater=lambda *_: 1, **BRIEF)
    assert (result.verdict, result.improved, result.test_ratings) == ("inconclusive", False, 0)
    assert load_model(tmp_path).name == load_model(tiny_model).name
    assert len(Taught.read(tmp_path).feedback) == result.ratings == 80


def test_it_stops_once_two_waves_bring_no_gain(tiny_model, conversations, tmp_path, monkeypatch):
    facts = {"own_rating": None, "correlation": 0.5, "gain": None, "error": None}
    idle = Learned(ratings=10, has_pattern=True, improved=False, had_time=True, **facts)
    rushed = Learned(ratings=10, has_pattern=True, improved=False, had_time=False, **facts)
    assert not has_stalled([idle])
    assert not has_stalled([idle, rushed])
    assert "--minutes" in advice([idle, rushed])
    monkeypatch.setattr(loop, "Learned", lambda **_: idle)
    flags = {"rater": (rater := Rater()), "ratings": 40, "waves": 4, "test_ratings": 0}
    monkeypatch.setattr("bpg_jax.jobs.waves.setting.Setting.can_train", lambda *_: False)
    result = bpg_jax.improve(tiny_model, conversations, tmp_path, **flags)
    assert (result.stopped_by, result.verdict, len(rater.asked)) == ("no gain", None, 20)
    assert "Not worth it" in str(result)


def test_a_test_prompt_shares_no_conversation_with_what_is_learned_from(tiny_model):
    def turns(number, count):
        said = (Message(("user", "assistant")[n % 2], f"{number}.{n}") for n in range(count))
        return Record(prompt=tuple(said))

    prompts = [turns(number, count) for number in range(30) for count in (1, 3)]
    rest, test = set_aside(prompts, [turns(n, 1) for n in range(15)], tiny_model, 99, seed=0)
    learned, tested = ({int(float(x.prompt[0].content)) for x in part} for part in (rest, test))
    assert len(test) == len(tested) == 10
    assert learned == set(range(30)) - tested >= set(range(15))
    assert apart_from(test, [*test, *rest, turns(min(tested), 5)]) == rest


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"against": "prompted", "rubric": RUBRIC}, "needs a chat model"),
        ({"side_by_side": True}, "is for people"),
        ({"prompts": [{"prompt": f"table {n}"} for n in range(9)]}, "--test_ratings=0"),
    ],
)
def test_refusals_come_before_any_file(flags, message, tiny_model, conversations, tmp_path):
    given = {"prompts": conversations, "rater": Rater()} | flags
    with pytest.raises(bpg_jax.UserError, match=message):
        bpg_jax.improve(tiny_model, out=tmp_path / "out", **given)
    assert not (tmp_path / "out").exists()


def test_first_proposals_are_mostly_a_helpers_and_answer_the_plain_prompt(
    tiny_model, conversations, monkeypatch
):
    shown = []

    def teach(prompts, limit):
        shown.extend(prompts)
        return [(f"lesson {n}", True) for n in range(len(prompts))]

    monkeypatch.setattr("bpg_jax.jobs.material.teacher_of", lambda *_: (teach, "teacher"))
    rows = bpg_jax.propose(tiny_model, conversations, count=30, rubric=RUBRIC).records
    assert collections.Counter(row["written_by"] for row in rows) == {"teacher": 20, "bot": 10}
    assert {prompt[0].content for prompt in shown} == {RUBRIC}
    assert RUBRIC not in json.dumps(rows)
    assert {row["wave"] for row in rows} == {1}


def test_once_ratings_have_moved_the_bot_it_writes_alone(run, conversations, monkeypatch, caplog):
    def teach(prompts, limit):
        return [(f"lesson {n}", True) for n in range(len(prompts))]

    monkeypatch.setattr("bpg_jax.jobs.material.teacher_of", lambda *_: (teach, "teacher"))
    rows = bpg_jax.propose(run[1], conversations, count=12).records
    assert [row["written_by"] for row in rows] == 12 * ["bot"]
    assert "it writes alone" in caplog.text


@pytest.mark.parametrize("in_pairs", [False, True])
def test_proposals_pass_over_ratings_remembered_or_given(
    in_pairs, run, tiny_model, conversations, tmp_path, bpg
):
    out, path = run[1], tmp_path / "next.jsonl"
    given = f"--model={tiny_model}", f"--data={out}/private/feedback.jsonl", "--side_by_side"
    flags = *(given if in_pairs else [f"--model={out}"]), f"--prompts={conversations}"
    assert bpg("propose", *flags, "--count=16", f"--out={path}")[0] == 0
    records, rated = read_replies(path), Taught.read(out).feedback
    if in_pairs:
        assert set(collections.Counter(record.prompt for record in records).values()) == {2}
    assert len({(x.prompt, x.completion) for x in (*records, *rated)}) == 16 + len(rated)
    again = bpg_jax.rate_with(Rater(), path).records
    assert proposer.next_wave(read_replies(again)) == 4
