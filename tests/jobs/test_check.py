import json
import subprocess
import sys

import pytest

import bpg_jax
from bpg_jax.data.reading import read_rated
from tests.data.data_files import assistant, jsonl, text, user


@pytest.fixture
def log(tmp_path):
    first = {"prompt": "a", "completion": "b", "sample_id": "x"}
    return jsonl(
        tmp_path / "log.jsonl",
        first | {"rating": 1, "rater": "ana"},
        first | {"ratings": [5, 5], "raters": ["bo", "ana"], "logprobs": [-1, -1]},
        first | {"sample_id": "y", "rating": 2, "logprobs": [-1, -1], "temperature": 0},
        {"prompt": "c", "completion": "long", "rating": 2, "finish_reason": "length"},
        {"prompt": "c", "completion": "d", "rating": 3, "logprobs": [-1], "scored_by": "m"},
        {"prompt": "e", "completion": "not rated"},
        {"prompt": "f", "completion": None, "rating": 1},
    )


def test_the_audit_counts_what_train_would_read(bpg, log):
    status, stdout, _ = bpg("check", f"--data={log}", "--json")
    result = json.loads(stdout)
    warnings = " ".join(result.pop("warnings"))
    assert status == 0
    assert [rater["name"] for rater in result["by_rater"]] == ["ana", "bo"]
    expected = {
        "replies": len(read_rated(log)),
        "prompts": 2,
        "ratings": 6,
        "mean_rating": 3.0,
        "histogram": {"1": 1, "2": 2, "3": 1, "5": 2},
        "raters": 2,
        "agreement": None,
        "replies_with_several_ratings": 1,
        "duplicates": 1,
        "repeated_ratings": 1,
        "outliers": 0,
        "longest_reply": 4,
        "unfinished": 1,
        "too_long": None,
        "long_prompts": None,
        "skipped": {"with no reply": 1, "with no rating": 1},
        "behaviour": {"logged": 1, "starting_model": 2, "behaviour_model": 1},
    }
    assert {name: result[name] for name in expected} == expected
    assert "decoding was greedy" in warnings
    assert f"with no rating (first: {log}, line 6)" in warnings


def test_a_reply_drawn_with_top_p_is_named():
    row = {"prompt": "a", "completion": "b", "rating": 1, "logprobs": [-1], "top_p": 0.9}
    assert "decoding was cut by top-p" in " ".join(bpg_jax.check([row]).warnings)


def test_a_text_part_under_another_name_is_refused():
    reply = {"role": "assistant", "content": [{"type": "text", "value": "b"}]}
    with pytest.raises(bpg_jax.UserError, match='has no "text" field'):
        bpg_jax.check([{"messages": [user("a"), reply]}])


def test_people_get_the_same_figures(bpg, log):
    _, stdout, _ = bpg("check", f"--data={log}")
    assert "\n4 replies to 2 prompts\n6 ratings by 2 raters, mean 3\n" in stdout
    assert "  1  1  " + "#" * 15 + "\n" in stdout


def test_the_mean_is_on_the_files_own_scale_outliers_included(tmp_path):
    rows = "".join(f"q{n},a,{rating}\n" for n, rating in enumerate([*range(1, 100), 95050]))
    result = bpg_jax.check(text(tmp_path / "r.csv", "prompt,completion,rating\n" + rows))
    assert (result.mean_rating, result.outliers) == (1000, 1)


def test_unrated_conversations_can_be_audited(tmp_path):
    line = {"messages": [user("a"), assistant("b"), user("c"), assistant("d")]}
    result = bpg_jax.check(jsonl(tmp_path / "c.jsonl", line))
    assert (result.replies, result.ratings, result.mean_rating) == (2, 0, None)
    assert "No reply is rated" in str(result)


def test_a_mistake_exits_2_and_its_text_stays_text(bpg, tmp_path):
    path = text(tmp_path / "r.csv", "prompt,completion,rating\na,b,\x1b[2J\n")
    status, stdout, stderr = bpg("check", f"--data={path}")
    assert (status, stdout) == (2, "")
    assert "row 2" in stderr
    assert "\x1b" not in stderr


def test_without_a_model_jax_is_not_loaded(log):
    code = "import sys, bpg_jax; bpg_jax.check(sys.argv[1]); print('jax' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, log], text=True) == "False\n"


def test_a_model_adds_lengths_and_verification(tiny_model, rated_log, tmp_path):
    rows = [json.loads(line) | {"temperature": 0.5} for line in rated_log.read_text().splitlines()]
    long = [
        {"prompt": "a", "completion": "x y " * 2000, "rating": 1},
        {"prompt": "x y " * 2000, "completion": "a", "rating": 1},
    ]
    result = bpg_jax.check(jsonl(tmp_path / "r.jsonl", *rows[:24], *long), tiny_model)
    assert (result.too_long, result.long_prompts) == (1, 1)
    assert result.behaviour == {"starting_model": 25}  # Log-probs that are wrong are not used.
    assert "not at the stated 0.5" in str(result)
    assert "r.jsonl, line 25" in result.warnings[-2]
    assert "r.jsonl, line 26" in result.warnings[-1]
