import pytest

from bpg_jax import UserError
from tests.data.data_files import brief, jsonl, read, text

TURK = (
    "Reward,WorkerId,AssignmentStatus,Input.q0,Input.a0,Input.q1,Input.a1,Answer.r0,Answer.r1,Reject\n"
    "$0.15,W1,Approved,a,b,c,d,1,-2\n"
    "$0.15,W2,Rejected,a,b,c,d,2,2\n"
    "$0.15,W3,Submitted,a,b,,,0\n"
)
TURK_COLUMNS = {"prompt_column": "Input.q{i}", "completion_column": "Input.a{i}"}


@pytest.mark.parametrize("status", ["AssignmentStatus", "Assignment Status", "assignment_status"])
def test_a_mechanical_turk_export_unfolds_without_rejected_work(tmp_path, status):
    path = text(tmp_path / "batch.csv", TURK.replace("AssignmentStatus", status))
    records, warnings = read(path, **TURK_COLUMNS, rating_column="Answer.r{i}")
    assert brief(records) == [("a", "b", (1, 0)), ("c", "d", (-2,))]
    assert records[0].raters == ("W1", "W3")
    assert records[1].place == f"{path}, row 2, item 1"
    assert warnings.startswith("Skipped 1 row rejected on Mechanical Turk")


def test_the_workers_pay_is_never_a_rating(tmp_path):
    path = text(tmp_path / "batch.csv", TURK.replace("$", ""))
    with pytest.raises(UserError, match="has no 'rating'"):
        read(path, **TURK_COLUMNS)
    with pytest.raises(UserError, match="Reward is the worker's pay"):
        read(path, **TURK_COLUMNS, rating_column="Reward")


def test_a_crowdflower_row_shares_its_prompt_and_may_repeat_a_text(tmp_path):
    path = text(
        tmp_path / "q.csv",
        "_worker_id,mr,quality1,quality2,quality3,quality1_gold,ref1,ref2,ref3\n"
        '7,pub,100,111111,80,,"A\npub.",An inn.,"A\npub."\n',
    )
    records, _ = read(
        path, prompt_column="mr", completion_column="ref{i}", rating_column="quality{i}"
    )
    assert brief(records) == [("pub", "A\npub.", (100, 80)), ("pub", "An inn.", (111111,))]
    assert records[0].raters == ("7", "7")


def test_one_reply_may_have_a_column_for_each_rating(tmp_path):
    path = text(tmp_path / "r.csv", "prompt,completion,r1,r2,r3\na,b,1,,3\n")
    assert brief(read(path, rating_column="r{i}")[0]) == [("a", "b", (1, 3))]


def test_an_item_without_its_reply_column_is_refused(tmp_path):
    path = text(tmp_path / "r.csv", "prompt,a1,r1,r2\np,x,1,2\n")
    with pytest.raises(UserError, match="item 2 has no 'a2'"):
        read(path, completion_column="a{i}", rating_column="r{i}")


def test_a_named_column_wins_over_the_usual_ones(tmp_path):
    row = {"prompt": "a", "completion": "b", "rating": 1, "ratings": [1, 1], "votes": {"tone": 5}}
    (record,), _ = read(jsonl(tmp_path / "r.jsonl", row), rating_column="votes.tone")
    assert record.ratings == (5,)
    assert record.fields["original_rating"] == 1


def test_a_named_column_must_exist(tmp_path):
    path = text(tmp_path / "r.csv", "prompt,completion,rating\na,b,1\n")
    with pytest.raises(UserError, match=r"has no 'judge'.*--rater_column"):
        read(path, rater_column="judge")
