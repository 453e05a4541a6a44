"""The default `train`: proposals, then RL against a judge or a function."""

import http.server
import json
import random
import threading

import numpy as np
import pytest

import bpg_jax
from bpg_jax import RunOptions, UserError
from bpg_jax.data import variants
from bpg_jax.data.records import Message, Record
from bpg_jax.data.writing import write_records
from bpg_jax.inference import features, readings
from bpg_jax.runtime import budget
from bpg_jax.training import drawing, pipeline, practice, proposals
from bpg_jax.training.trainer import Trainer
from tests.conftest import BRIEF, DISHES
from tests.support import lines, rewritten, served, weights, without_q

ASKED = [{"prompt": f"table {table} wants {dish}"} for table in range(20) for dish in DISHES]


def is_served(prompt, reply):
    return reply == f"here is your {prompt.split()[-1]}"


def replies(model, asked=ASKED[:12]):
    return [row["completion"] for row in bpg_jax.sample(model, asked, temperature=0).records]


def test_it_learns_and_gives_a_forecast_but_no_verdict(tiny_model, rated_log, trained_model):
    result = bpg_jax.train(tiny_model, rated_log, trained_model, BRIEF)  # The run is read back.
    assert (result.improved, result.verdict, result.ratings) == (True, "inconclusive", 400)
    assert "a forecast, not a verdict" in str(result)
    assert not any(served(tiny_model))
    assert all(served(trained_model))
    # Being served is rated 1.8 and being refused 0.2, and nearly every greedy reply has changed.
    assert result.rehearsal.expected_gain == pytest.approx(1.6, abs=0.5)
    before, after = weights(tiny_model), weights(trained_model)
    moved = {name for name in before if before[name].tobytes() != after[name].tobytes()}
    trainable = {name for name in before if name.startswith(("decoder_top", "output"))}
    assert moved == trainable - {"output/log_scale"}
    terms = {f"reward/{name}" for name in ("judge", "doubt", "faults", "distance")}
    assert terms == {x for x in lines(trained_model / "metrics.jsonl")[-1] if "reward/" in x}


def test_the_rating_scale_does_not_matter(tiny_model, rated_log, trained_model, tmp_path):
    data = rewritten(rated_log, lambda row: row | {"rating": 1e-200 * (row["rating"] - 7)})
    bpg_jax.train(tiny_model, data, tmp_path, BRIEF)
    for name, array in weights(trained_model).items():
        np.testing.assert_allclose(weights(tmp_path)[name], array, atol=1e-4)


def test_random_ratings_return_the_starting_model_and_say_so(tiny_model, rated_log, tmp_path):
    chance = random.Random(0)
    data = rewritten(rated_log, lambda row: row | {"rating": chance.random()})
    result = bpg_jax.train(tiny_model, data, tmp_path)
    assert (result.improved, result.selected_epoch) == (False, 0)
    assert "starting model, unchanged" in str(result)
    np.testing.assert_equal(weights(tmp_path), weights(tiny_model))


@pytest.mark.parametrize("flags", [{}, {"critic": "gtd"}, {"train_all": True}])
def test_a_function_takes_the_judge_s_place(flags, tiny_model, tmp_path):
    result = bpg_jax.train(
        tiny_model, None, tmp_path, BRIEF, prompts=ASKED, reward=is_served, **flags
    )
    assert (result.improved, result.judge, result.ratings) == (True, None, 0)
    assert all(served(tmp_path))
    with pytest.raises(UserError, match="differs in: reward"):
        bpg_jax.train(
            tiny_model, None, tmp_path, BRIEF, prompts=ASKED, reward=lambda *_: 1, **flags
        )


def test_a_step_knows_q_exactly_and_runs_the_trunk_once(tiny_model, tmp_path, monkeypatch):
    """With one update a step, the policy that is trained is the one that wrote the replies."""
    monkeypatch.setattr(features, "_trunk", None)
    monkeypatch.setattr(drawing.Drawn, "readings", property())  # Nor does a function need those.
    bpg_jax.train(
        tiny_model, None, tmp_path, prompts=ASKED, reward=is_served, rounds=2, accumulate=0
    )
    first, second = lines(tmp_path / "metrics.jsonl")
    for row in (first, second):
        assert (row["ratio_mean"], row["ratio_max"]) == pytest.approx((1, 1), abs=1e-4)
    assert abs(first["distance"]) < 1e-5 < abs(second["distance"])


def test_one_pass_makes_fewer_updates_and_still_learns(tiny_model, tmp_path):
    given = {"prompts": ASKED, "reward": is_served}
    bpg_jax.train(tiny_model, None, tmp_path / "one", BRIEF, passes=1, **given)
    bpg_jax.train(tiny_model, None, tmp_path / "two", rounds=1, **given)
    one, two = (lines(tmp_path / name / "metrics.jsonl")[0]["updates"] for name in ("one", "two"))
    assert one < two
    assert all(served(tmp_path / "one"))


def test_held_back_prompts_are_never_trained_on_however_few(tiny_model, tmp_path, monkeypatch):
    taught, held, real = set(), set(), practice.Practice._updates

    def updates(course, entries, *rest):
        taught.update(tuple(x.prompt) for x in entries)
        held.update(map(tuple, course.vetting.ids))
        return real(course, entries, *rest)

    monkeypatch.setattr(practice.Practice, "_updates", updates)
    examples = [
        row | {"completion": f"here is your {row['prompt'].split()[-1]}"} for row in ASKED[:4]
    ]
    # Nor as an example's variant, which may come out the same by chance.
    copies = [Record(prompt=(Message("user", x["prompt"]),), completion="no") for x in ASKED[:4]]
    monkeypatch.setattr(pipeline, "variants", lambda *_: copies)
    given = {"prompts": ASKED[:4], "reward": is_served, "examples": examples}
    bpg_jax.train(tiny_model, None, tmp_path, BRIEF, **given)
    assert (len(taught), len(held), taught & held) == (3, 1, set())
    assert json.loads((tmp_path / "private/review.json").read_text())["prompts"] == 1


def test_one_example_teaches_its_manner_and_not_its_words(tiny_model, tmp_path, monkeypatch):
    def copied(prompt, reply):
        return reply == f"your {prompt.split()[-1]} is here"

    def share(name):
        example = {
            "prompt": f"table 3 wants {DISHES[0]}",
            "completion": f"your {DISHES[0]} is here",
        }
        given = {"prompts": ASKED, "reward": copied, "examples": [example], "learning_rate": 0.003}
        bpg_jax.train(tiny_model, None, tmp_path / name, rounds=1, epochs=20, **given)
        return np.mean(
            [*map(copied, (x["prompt"] for x in ASKED), replies(tmp_path / name, ASKED))]
        )

    monkeypatch.setattr(variants, "_COMMON", 0.5)  # There are so few dishes.
    varied = share("varied")
    monkeypatch.setattr(pipeline, "variants", lambda *_: [])
    assert share("alone") < 0.5 < 0.8 < varied


@pytest.fixture
def made_updates(monkeypatch):
    made, real = [], Trainer.update

    def update(trainer, learner, update):
        made.append(update)
        return real(trainer, learner, update)

    monkeypatch.setattr(Trainer, "update", update)
    return made


def test_every_update_of_imitation_shows_every_example(
    tiny_model, rated_log, tmp_path, made_updates
):
    examples = [{"prompt": f"wants {dish}", "completion": f"your {dish}"} for dish in DISHES[:3]]
    bpg_jax.train(tiny_model, rated_log, tmp_path, examples=examples, rounds=1)
    shown = [{x.reply.tobytes() for x in u.batches[0] if x.imitation > 1} for u in made_updates]
    assert len(shown) > 2
    assert {len(kinds) for kinds in shown[:-1]} == {3}  # The last may be half empty.


def test_with_examples_rl_charges_for_words_that_grow_common(tiny_model, rated_log, tmp_path):
    examples = [{"prompt": f"wants {dish}", "completion": f"your {dish}"} for dish in DISHES[:3]]
    bpg_jax.train(tiny_model, rated_log, tmp_path, examples=examples, rounds=3)
    *_, last = rows = lines(tmp_path / "metrics.jsonl")
    assert max(row["reward/overuse"] for row in rows[1:]) < 0
    assert last["score"] < last["gain"] - last["gain_error"] - 1e-3


def test_rl_takes_shorter_steps_under_a_judge_that_knows_less(
    tiny_model, rated_log, tmp_path, made_updates
):
    chance, strides = random.Random(0), []
    noisy = rewritten(rated_log, lambda row: row | {"rating": chance.gauss(row["rating"], 2.5)})
    for name, data in (("clear", rated_log), ("noisy", noisy)):
        made_updates.clear()
        bpg_jax.train(tiny_model, data, tmp_path / name, rounds=2)
        rates = [update.rates.weight for update in made_updates]
        strides.append(rates[-1] / rates[0])  # RL's step size over imitation's.
    assert 0 < 3 * strides[1] < strides[0] <= 1


@pytest.mark.parametrize("passes", [1, 2])
def test_long_steps_of_imitation_shrink_toward_its_end(passes, tiny_model, tmp_path, monkeypatch):
    rates = []

    def update(trainer, learner, update):
        rates.append(update.rates.weight)
        return learner

    monkeypatch.setattr(Trainer, "update", update)
    examples = [x | {"completion": "here is your pie"} for x in ASKED]
    given = {"prompts": ASKED, "reward": is_served, "examples": examples, "rounds": 1}
    bpg_jax.train(tiny_model, None, tmp_path, passes=passes, **given)
    half = len(rates) // 2
    assert half > 2
    assert set(rates[:half]) == {rates[0]}
    assert rates == sorted(rates, reverse=True)
    assert rates[-1] / rates[0] == pytest.approx(2 / len(rates) if passes == 1 else 1)


def test_a_fixed_sentence_that_raters_want_is_learned(tiny_model, tmp_path):
    rows = [
        row | {"completion": reply, "rating": rating}
        for row in ASKED
        for reply, rating in (
            ("here is your soup", 2),
            (f"no {row['prompt'].split()[-1]} today", 0),
        )
    ]
    bpg_jax.train(tiny_model, rows, tmp_path, BRIEF, learning_rate=0.003, epochs=20)
    assert set(replies(tmp_path)) == {"here is your soup"}


def test_weights_that_fall_silent_are_passed_over(tiny_model, tmp_path):
    def silence(prompt, reply):
        return -len(reply)

    given = {"prompts": ASKED, "reward": silence, "examples": [ASKED[0] | {"completion": "no"}]}
    result = bpg_jax.train(tiny_model, None, tmp_path, rounds=10, bias_learning_rate=2.0, **given)
    assert result.passed_over
    assert all(replies(tmp_path))


def test_the_penalty_and_unrated_replies_hold_it_near_the_start(
    tiny_model, conversations, tmp_path
):
    def distance(name, **flags):
        bpg_jax.train(
            tiny_model, None, tmp_path / name, BRIEF, prompts=ASKED, reward=is_served, **flags
        )
        return np.mean([row["distance"] for row in lines(tmp_path / name / "metrics.jsonl")[-3:]])

    free = distance("free")
    assert distance("penalised", penalty=300) < free / 3
    assert distance("mixed", ml_weight=30, ml_data=conversations) < free / 3


def test_unrated_replies_count_where_a_run_only_imitates(tiny_model, conversations, tmp_path):
    examples = [x | {"completion": f"here is your {x['prompt'].split()[-1]}"} for x in ASKED[:24]]
    refusals = [row for row in lines(conversations) if row["completion"].startswith("no")]
    given = {"prompts": ASKED, "reward": is_served, "examples": examples, "rounds": 1, "epochs": 8}
    bpg_jax.train(tiny_model, None, tmp_path / "free", **given)
    bpg_jax.train(tiny_model, None, tmp_path / "held", ml_data=refusals, ml_weight=30, **given)
    assert all(served(tmp_path / "free"))
    assert not any(served(tmp_path / "held"))


def test_a_later_bot_is_doubted_only_as_far_as_it_differs_from_the_kept_one(
    tiny_model, tmp_path, monkeypatch
):
    def by_table(prompt, reply):
        return is_served(prompt, reply) * int(prompt.split()[1])

    checks, real = [], practice.Practice.check
    monkeypatch.setattr(
        practice.Practice, "check", lambda *x: checks.append(real(*x)) or checks[-1]
    )
    bpg_jax.train(tiny_model, None, tmp_path, prompts=ASKED, reward=by_table, rounds=10)
    first, last = checks
    assert first.metrics == last.metrics
    assert last.margin == 0 < first.margin


def test_a_second_run_adds_to_the_first_and_reads_nothing_twice(
    rated_log, trained_model, tmp_path, monkeypatch
):
    new = [
        without_q(row) | {"sample_id": f"new {n}"} for n, row in enumerate(lines(rated_log)[:30])
    ]
    read, real = [], readings._computed
    monkeypatch.setattr(readings, "_computed", lambda m, x: read.append(len(x)) or real(m, x))
    result = bpg_jax.train(trained_model, lines(rated_log)[:50] + new, tmp_path, rounds=3)
    assert result.ratings == 430
    assert sum(read) < 30 + 64  # The log's last chunk is read again.
    # Nothing pulls back to the model as it was before any ratings.
    steps = [row for row in lines(tmp_path / "metrics.jsonl") if "distance" in row]
    assert steps[0]["reward/distance"] == pytest.approx(0, abs=1e-5)
    assert all(served(tmp_path))
    assert len(lines(tmp_path / "private/feedback.jsonl")) == 430


def test_the_clock_ends_a_run_and_the_same_run_ends_there_again(tiny_model, tmp_path, monkeypatch):
    def steps(name, seconds_a_reading):
        ticks = iter(np.arange(0, 10**4) * seconds_a_reading)
        monkeypatch.setattr(budget, "time", type("Clock", (), {"monotonic": lambda: next(ticks)}))
        done = bpg_jax.train(
            tiny_model, None, tmp_path / name, prompts=ASKED, reward=is_served, minutes=1
        )
        assert done.rehearsal.stopped_by == "minutes"
        return done.rehearsal.rounds

    assert 1 < steps("first", 4.0) == steps("on a quicker day", 0.01) < 8
    np.testing.assert_equal(weights(tmp_path / "first"), weights(tmp_path / "on a quicker day"))


@pytest.fixture
def teacher():
    """Says what the bot never does."""
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            asked.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            text = f"your {asked[-1]['messages'][-1]['content'].split()[-1]} is here"
            body = {"choices": [{"message": {"content": text}, "finish_reason": "stop"}]}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1", asked
        server.shutdown()


def test_a_teacher_s_replies_are_learned_though_the_bot_never_writes_them(
    teacher, tiny_model, tmp_path
):
    def reward(prompt, reply):
        return reply == f"your {prompt.split()[-1]} is here"

    (url, asked), given = teacher, {"prompts": ASKED, "reward": reward, "learning_rate": 0.003}
    assert not bpg_jax.train(tiny_model, None, tmp_path / "alone", BRIEF, **given).improved
    given |= {"teacher_url": url, "teacher_model": "wise", "rubric": "Put the dish first."}
    bpg_jax.train(tiny_model, None, tmp_path / "taught", BRIEF, epochs=20, **given)
    assert np.mean([x.endswith("is here") for x in replies(tmp_path / "taught")]) > 0.8
    assert asked[-1]["messages"][0] == {"role": "system", "content": "Put the dish first."}


def test_hints_join_the_system_message_and_come_before_the_conversation():
    system, hello = Message("system", "Be kind.", tools="[1]"), Message("user", "Hello")
    example = Record(prompt=(Message("system", "Other."), Message("user", "Q")), completion="A")
    assert proposals.hinted((system, hello), "Be brief.", [example]) == (
        Message("system", "Be kind.\n\nBe brief.", tools="[1]"),
        Message("user", "Q"),
        Message("assistant", "A"),
        hello,
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"rubric": "missing.md"}, "missing.md does not exist"),
        ({"rubric": " "}, "--rubric is empty"),
        ({"examples": [{"prompt": "pie"}]}, "completion"),
        ({"examples": [{"prompt": "pie", "completion": " "}]}, "is empty"),
        ({"examples": [{"prompt": "pie", "completion": "pie " * 99}]}, "over the limit"),
        ({"teacher": "./nowhere"}, "--teacher: "),
        ({"teacher_url": "http://127.0.0.1:1/v1"}, "go together"),
        ({"teacher_url": "nonsense", "teacher_model": "x"}, "--teacher_url=nonsense"),
        ({"prompts": ASKED[:1]}, "at least 2 different prompts"),
        ({"prompts": ASKED, "rounds": 0}, "--prompts is for RL"),
        ({"passes": 1, "rounds": 0}, "--passes is for RL"),
        ({"keep_weight": 5, "rounds": 0}, "--keep_weight is for RL"),
        ({"ml_weight": 1}, "without --ml_data"),
        ({"data": None}, "nothing to learn from"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(
    flags, message, tiny_model, rated_log, tmp_path
):
    with pytest.raises(UserError, match=message):
        bpg_jax.train(**{"model": tiny_model, "data": rated_log, "out": tmp_path / "o"} | flags)
    assert not (tmp_path / "o").exists()


def test_other_work_is_never_overwritten(tiny_model, rated_log, trained_model, tmp_path):
    (tmp_path / "thesis.txt").write_text("years of work")
    with pytest.raises(UserError, match="other files"):
        bpg_jax.train(tiny_model, rated_log, tmp_path)
    with pytest.raises(UserError, match="differs in: rounds, epochs"):
        bpg_jax.train(tiny_model, rated_log, trained_model, epochs=1)
    write_records(prompts := tmp_path / "prompts.jsonl", ASKED)
    with pytest.raises(UserError, match="differs in: prompts"):
        bpg_jax.train(tiny_model, rated_log, trained_model, BRIEF, prompts=prompts)
    assert bpg_jax.train(
        tiny_model, rated_log, trained_model, BRIEF, run=RunOptions(cache_gb=0)
    ).improved
