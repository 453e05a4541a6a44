"""Tables with a row for each turn, or for each message."""

import random

import pytest

from bpg_jax import UserError
from bpg_jax.data.formats import adapter
from bpg_jax.data.reading import read_prompts
from tests.data.data_files import brief, read, text

HEADER = "conversation_id,turn,prompt,completion,rating\n"


def table(tmp_path, content, **columns):
    return brief(read(text(tmp_path / "r.csv", content), **columns)[0])


@pytest.mark.parametrize("by_message", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_shuffled_rows_get_their_histories_back(seed, by_message, monkeypatch):
    monkeypatch.setattr(adapter, "_BATCH", 4)  # So that rows go through the disk.
    chance, rows, expected = random.Random(seed), [], []
    for chat in range(4):
        said = []
        for turn in range(seed % 2, chance.randint(2, 12)):
            asked, reply, rating = f"q{chat}.{turn}", f"a{chat}.{turn}", chance.choice([1, 2, None])
            at = {"Session ID": chat, "Turn Number": str(turn)}
            if by_message:
                rows.append(at | {"speaker": "Customer", "text": asked, "rating": None})
                rows.append(at | {"speaker": "Bot", "text": reply, "rating": rating})
            else:
                rows.append(at | {"question": asked, "answer": reply, "rating": rating})
            expected += [("|".join([*said, asked]), reply, (rating,))] * bool(rating)
            said += [asked, reply]
    chance.shuffle(rows)
    records, _ = read(rows)
    assert sorted(brief(records)) == sorted(expected)
    assert read([record.fields for record in records])[0] == records


def test_several_raters_a_greeting_and_a_system_message(tmp_path):
    rows = (
        "x,0,,Hi!,,Be kind\nx,1,a,b,1,Be kind\nx,1,a,b,2,Be kind\nx,2,c,d,3,Be kind\nTotal,4,,,6,\n"
    )
    assert table(tmp_path, HEADER.replace("\n", ",system\n") + rows) == [
        ("Be kind|Hi!|a", "b", (1, 2)),
        ("Be kind|Hi!|a|b|c", "d", (3,)),
    ]


def test_an_empty_prompt_is_a_greeting_only_at_the_start(tmp_path):
    with pytest.raises(UserError, match="row 3: the prompt is empty"):
        table(tmp_path, HEADER + "x,1,a,b,1\nx,2,,d,2\n")


def test_each_file_and_each_bot_has_its_own_history(tmp_path):
    paths = [text(tmp_path / f"{x}.csv", f"{HEADER}1,1,a,{x},\n1,2,c,d,1\n") for x in "xy"]
    rows = "1,1,a,x,,X\n1,1,a,y,,Y\n1,2,c,d,1,X\n1,2,c,d,1,Y\n"
    expected = [("a|x|c", "d", (1,)), ("a|y|c", "d", (1,))]
    assert brief(read(paths)[0]) == expected
    assert table(tmp_path, HEADER.replace("\n", ",model\n") + rows) == expected


def test_messages_follow_their_times_or_else_the_file(tmp_path):
    rows = [
        "t,assistant,b,1,2026-01-05T10:01",
        "t,user,a,,2026-01-05T09:59",
        "t,user,c,,2026-01-06",
    ]
    timed = "\n".join(["thread_id,role,content,rating,created_at", *rows])
    untimed = "\n".join(["thread_id,role,content,rating,note", rows[1], rows[0], rows[2]])
    assert table(tmp_path, timed) == table(tmp_path, untimed) == [("a", "b", (1,))]
    assert [x for x, *_ in brief(read_prompts(tmp_path / "r.csv"))] == ["a", "a|b|c"]


def test_messages_of_one_day_keep_their_order(tmp_path):
    rows = [f"t,{x},2026-01-05\n" for x in ("user,a,", "bot,b,", "user,c,", "bot,d,1")]
    content = "".join(["chat,sender,text,rating,timestamp\n", *rows])
    assert table(tmp_path, content) == [("a|b|c", "d", (1,))]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADER + "x,1,a,b,1\nx,3,c,d,2\n", "row 3: .* has no row whose 'turn' is 2"),
        (HEADER + "x,0,a,b,1\ny,1,c,d,2\n", "row 3: .* has no row whose 'turn' is 0"),
        (HEADER + "x,1,a,b,1\nx,1,a,e,1\nx,2,c,d,2\n", "row 4: .* different replies"),
        (HEADER + "x,first,a,b,1\n", "row 2: 'turn' is 'first'"),
        ("case,Turn,prompt,completion,rating\nx,1,a,b,1\nx,2,c,d,2\n", "--conversation_column"),
    ],
)
def test_a_history_that_cannot_be_known_is_refused(tmp_path, content, message):
    with pytest.raises(UserError, match=f"(?s){message}.*--turn_column=''"):
        table(tmp_path, content)
    assert all("|" not in prompt for prompt, *_ in table(tmp_path, content, turn_column=""))
