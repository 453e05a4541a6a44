import json

import pytest

from bpg_jax import UserError
from bpg_jax.data.reading import read_records
from bpg_jax.data.writing import write_records
from tests.data.data_files import assistant, brief, read, text, user

TREE = {
    "u1": user("Hi") | {"parentId": None},
    "a1": assistant("Go away", parentId="u1"),
    "a2": assistant("Hello", parentId="u1"),
    "u2": user("A table?") | {"parentId": "a2"},
    "a3": assistant("Of course", parentId="u2"),
}


def feedback(message, rating, tree=TREE, **data):
    chat = {"params": {"system": "Be kind"}, "history": {"currentId": "a3", "messages": tree}}
    return {
        "id": f"feedback-{message}",
        "user_id": "ana",
        "type": "rating",
        "data": {"rating": rating, "model_id": "bot", **data},
        "meta": {"message_id": message, "chat_id": "chat"},
        "snapshot": tree and {"chat": {"chat": chat}},
    }


def export(tmp_path, *items):
    return text(tmp_path / "feedback.json", json.dumps(items, indent=2))


def test_the_prompt_is_the_branch_above_the_rated_message(tmp_path):
    records, _ = read(export(tmp_path, feedback("a1", "-1"), feedback("a3", 1)))
    assert brief(records) == [
        ("Be kind|Hi", "Go away", (-1,)),
        ("Be kind|Hi|Hello|A table?", "Of course", (1,)),
    ]
    assert {(r.raters, r.conversation, r.origin.model) for r in records} == {
        (("ana",), "chat", "bot")
    }
    write_records(tmp_path / "out.jsonl", (record.fields for record in records))
    assert read_records(tmp_path / "out.jsonl") == records


def test_the_finer_rating_can_be_chosen(tmp_path):
    path = export(tmp_path, feedback("a1", -1), feedback("a2", 1, details={"rating": 8}))
    records, warnings = read(path, rating_column="data.details.rating")
    assert brief(records) == [("Be kind|Hi", "Hello", (8,))]
    assert "1 row with no rating" in warnings


def test_feedback_without_its_text_is_counted(tmp_path):
    textless = feedback("a1", 1, tree=None)
    records, warnings = read(export(tmp_path, textless, feedback("gone", 1), feedback("a2", 1)))
    assert len(records) == 1
    assert "without a snapshot" in warnings
    assert "lacks the rated reply" in warnings
    with pytest.raises(UserError, match=r"holds no records.*without a snapshot"):
        read(export(tmp_path, textless))


@pytest.mark.parametrize(("parent", "message"), [("a1", "form a loop"), ("lost", "lacks message")])
def test_a_broken_tree_is_refused(tmp_path, parent, message):
    tree = TREE | {"u1": user("Hi") | {"parentId": parent}}
    with pytest.raises(UserError, match=f"item 1: .*{message}"):
        read(export(tmp_path, feedback("a1", 1, tree)))
