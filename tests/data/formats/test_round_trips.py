"""Random conversations, written in each shape and each container, read back as the same records."""

import csv
import gzip
import html
import json
import os
import random
import threading
from typing import NamedTuple

import openpyxl
import pandas as pd
import pytest

from tests.data.data_files import assistant, jsonl, read, text, user, values

WORDS = [
    "NA",
    "null",
    "007",
    "café",
    "日本",
    "🙂",
    'say "hi"',
    "it's",
    "a,b",
    "c;d",
    "x\ny",
    "\\n",
    "{}",
]


class Case(NamedTuple):
    turns: list[str]  # The user's and the assistant's in turn, ending with the user's.
    reply: str
    other: str
    good: bool

    @property
    def messages(self):
        return [(user, assistant)[i % 2](turn) for i, turn in enumerate(self.turns)]

    def rated(self, low=0, high=1):
        return [(self.turns, self.reply, (high if self.good else low,))]

    def pair(self):
        return [(self.turns, self.reply, (1,)), (self.turns, self.other, (0,))]


def cases(seed, *, single):
    chance = random.Random(seed)

    def sentence():
        return " ".join(
            [f"w{chance.randrange(10**6)}", *chance.choices(WORDS, k=chance.randrange(4))]
        )

    def turns():
        return [sentence() for _ in range(1 if single else chance.choice((1, 3, 5)))]

    return [Case(turns(), sentence(), sentence(), chance.random() < 0.5) for _ in range(6)]


def sharegpt(case):
    turns = enumerate([*case.turns, case.reply])
    said = [{"from": ("human", "gpt")[i % 2], "value": turn} for i, turn in turns]
    return {"conversations": said, "kto_tag": case.good}


def alpaca(case):
    history = [list(pair) for pair in zip(case.turns[:-1:2], case.turns[1::2], strict=True)]
    asked = {"instruction": case.turns[-1], "input": "", "history": history}
    return asked | {"output": case.reply, "kto_tag": case.good}


def hh(case):
    start = "".join(f"\n\n{('Human', 'Assistant')[i % 2]}: {x}" for i, x in enumerate(case.turns))
    sides = {"chosen": case.reply, "rejected": case.other}
    return {side: f"{start}\n\nAssistant: {reply}" for side, reply in sides.items()}


def chatml(case):
    turns = "".join(f"<|im_start|>{m['role']}\n{m['content']}<|im_end|>\n" for m in case.messages)
    reply = {"completion": case.reply + "<|im_end|>\n", "label": int(case.good)}
    return {"prompt": turns + "<|im_start|>assistant\n"} | reply


def open_webui(case, *, form):
    summary = f"<summary>Thought</summary>\n> {html.escape(case.other)}"
    thought = f'<details type="reasoning">\n{summary}\n</details>\n'
    items = [{"type": "message", "content": [{"type": "output_text", "text": case.reply}]}]
    last = {"output": assistant("", output=items), "details": assistant(thought + case.reply)}[form]
    turns = enumerate([*case.messages, last])
    tree = {str(i): turn | {"parentId": str(i - 1) if i else None} for i, turn in turns}
    return {
        "data": {"rating": 1 if case.good else -1},
        "meta": {"message_id": str(len(case.turns)), "chat_id": case.reply},
        "snapshot": {"chat": {"chat": {"history": {"messages": tree}}}},
    }


def label_studio(case):
    result = [{"from_name": "rating", "value": {"rating": 5 if case.good else 1}}]
    skipped = {"completed_by": 2, "was_cancelled": True, "result": []}
    data = {"prompt": case.messages, "completion": case.reply}
    return {"data": data, "annotations": [skipped, {"completed_by": 1, "result": result}]}


def chat_completion(case):
    choice = {"message": assistant(case.reply), "finish_reason": "stop"}
    exchange = {"request": {"messages": case.messages}, "response": {"choices": [choice]}}
    return exchange | {"rating": int(case.good)}


def responses(case):
    output = [{"type": "message", "content": [{"type": "output_text", "text": case.reply}]}]
    response = {"object": "response", "output": output}
    return {"request": {"input": case.messages}, "response": response, "rating": int(case.good)}


def flat(case):
    return {"prompt": case.turns[0], "completion": case.reply, "rating": int(case.good)}


def dify(case):
    thumb = "👍" if case.good else "👎"
    return {"user_query": case.turns[0], "ai_response": case.reply, "feedback_rating": thumb}


def a_or_b(case):
    return {
        "prompt": case.messages,
        "response_a": case.reply,
        "response_b": case.other,
        "winner": "A",
    }


def stars(case):
    rating = json.dumps([{"rating": 5 if case.good else 1}])
    return flat(case) | {"rating": rating, "annotation_id": 1, "annotator": "ana"}


# How a case is written, and what is then read.
NESTED = {
    "a ShareGPT record": (sharegpt, Case.rated),
    "an Alpaca record": (alpaca, Case.rated),
    "a preference pair": (hh, Case.pair),
    "a transcript": (chatml, Case.rated),
    "a choice of A or B": (a_or_b, Case.pair),
    "a conversation": (
        lambda x: {"messages": [*x.messages, assistant(x.reply)], "label": x.good},
        Case.rated,
    ),
    "Open WebUI's feedback": (lambda x: open_webui(x, form="output"), lambda x: x.rated(low=-1)),
    "its older form": (lambda x: open_webui(x, form="details"), lambda x: x.rated(low=-1)),
    "a Label Studio task": (label_studio, lambda x: x.rated(1, 5)),
    "a chat completion": (chat_completion, Case.rated),
    "a response": (responses, Case.rated),
}
FLAT = {
    "a row": (flat, Case.rated),
    "Dify's feedback": (dify, Case.rated),
    "a Label Studio table": (stars, lambda x: x.rated(1, 5)),
    "a Qualtrics response": (
        lambda x: {"StartDate": "-", "Status": 0, "ResponseId": "R_1"} | flat(x),
        Case.rated,
    ),
    "a Mechanical Turk result": (lambda x: {"AssignmentStatus": "Approved"} | flat(x), Case.rated),
    "a system message": (
        lambda x: {"system": f"Be {x.other}"} | flat(x),
        lambda x: x._replace(turns=[f"Be {x.other}", *x.turns]).rated(),
    ),
}


def as_table(path, rows, separator):
    with path.open("w", newline="", encoding="utf-8") as stream:
        writer = csv.writer(stream, delimiter=separator)
        writer.writerows([["Ratings, March"], [], [name.upper() for name in rows[0]]])
        writer.writerows(row.values() for row in rows)
    return path


def as_workbook(path, rows):
    book = openpyxl.Workbook()
    for row in [rows[0], *(row.values() for row in rows)]:
        book.active.append(list(row))
    book.save(path)
    return path


def zipped(path):
    (packed := path.with_name(path.name + ".gz")).write_bytes(gzip.compress(path.read_bytes()))
    return packed


def piped(path):
    os.mkfifo(pipe := path.with_name(f"pipe-{path.suffix[1:]}"))
    threading.Thread(target=pipe.write_bytes, args=[path.read_bytes()], daemon=True).start()
    return pipe


def json_files(folder, rows):
    lines = jsonl(folder / "r.jsonl", *rows)
    yield from (lines, zipped(lines), piped(lines), rows, iter(rows), pd.DataFrame(rows))
    yield text(folder / "array.json", json.dumps(rows, indent=1))
    yield text(folder / "keyed.json", json.dumps({"total": 6, "items": rows}))
    yield [jsonl(folder / "first.jsonl", *rows[:2]), jsonl(folder / "rest.jsonl", *rows[2:])]


def table_files(folder, rows):
    commas = as_table(folder / "r.csv", rows, ",")
    yield from (commas, zipped(commas), piped(commas), as_workbook(folder / "r.xlsx", rows))
    yield from (as_table(folder / "semi.csv", rows, ";"), as_table(folder / "r.tsv", rows, "\t"))
    pd.DataFrame(rows).to_parquet(folder / "r.parquet")
    yield folder / "r.parquet"


def found(data):
    return [([m.content for m in r.prompt], r.completion, values(r)) for r in read(data)[0]]


@pytest.mark.parametrize(("seed", "shape"), list(enumerate([*NESTED, *FLAT])))
def test_what_is_written_is_read(shape, seed, tmp_path):
    (write, expect), drawn = (NESTED | FLAT)[shape], cases(seed, single=shape in FLAT)
    rows, expected = [write(x) for x in drawn], [row for x in drawn for row in expect(x)]
    for data in [
        *json_files(tmp_path, rows),
        *(table_files(tmp_path, rows) if shape in FLAT else ()),
    ]:
        assert found(data) == expected, data
    assert found([record.fields for record in read(rows)[0]]) == expected


@pytest.mark.parametrize("seed", range(3))
def test_message_lists_as_pandas_prints_them(seed, tmp_path):
    drawn = cases(seed, single=False)
    rows = [
        {"prompt": x.messages, "completion": [assistant(x.reply)], "label": x.good} for x in drawn
    ]
    pd.DataFrame(rows).to_csv(tmp_path / "lists.csv")
    pd.DataFrame(rows).to_parquet(tmp_path / "r.parquet")
    pd.read_parquet(tmp_path / "r.parquet").to_csv(tmp_path / "arrays.csv")
    for name in ("lists.csv", "arrays.csv", "r.parquet"):
        assert found(tmp_path / name) == [row for x in drawn for row in x.rated()]
