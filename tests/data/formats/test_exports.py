"""Other programs' exports, read with no flag and no reader of their own."""

import json

import pandas as pd
import pytest

import bpg_jax
from bpg_jax import UserError
from bpg_jax.data.reading import read_prompts
from tests.data.data_files import assistant, brief, jsonl, read, text, user

Q, A, B = "Any tables at 8?", "Yes, for two.", "Ring us."
RATED, PAIR = [(Q, A, (1,))], [(Q, A, (1,)), (Q, B, (0,))]
SYSTEM = [(f"Be brief.|{Q}", A, (1,))]


def arena(questions, first, second, winner):
    texts = {"prompt": questions, "response_a": first, "response_b": second}
    marks = {f"winner_{x}": int(x == winner) for x in ("model_a", "model_b", "tie")}
    return {name: json.dumps(value) for name, value in texts.items()} | marks


def dumped(kind, content):
    name = ["langchain", "schema", "messages", kind]
    return {"lc": 1, "type": "constructor", "id": name, "kwargs": {"content": content}}


def node(role, said, quality, *replies, **fields):
    labels = {"quality": {"value": quality, "count": 3}}
    return {"role": role, "text": said, "labels": labels, "replies": list(replies), **fields}


def step(name, kind, output, parent=None, **fields):
    links = {"id": name, "threadId": "t", "parentId": parent}
    return links | {"type": kind, "name": "x", "input": "", "output": output} | fields


EXPORTS = {
    "Chatbot Arena": ([arena([Q], [A], [B], "model_a")], PAIR),
    "a tie after two turns": (
        [arena([Q, "When?"], [A, "8."], [B, "9."], "tie")],
        [(f"{Q}|{A}|When?", "8.", (0.5,)), (f"{Q}|{B}|When?", "9.", (0.5,))],
    ),
    "MT-Bench": (
        [
            {
                "conversation_a": [user(Q), assistant(A), user("When?"), assistant("8.")],
                "conversation_b": [user(Q), assistant(B), user("When?"), assistant("9.")],
                "winner": "model_a",
                "turn": 1,
            }
        ],
        PAIR,
    ),
    "a rating for each side": (
        [{"query": Q, "answer_a": A, "answer_b": B, "score_a": 4, "score_b": 2}],
        [(Q, A, (4,)), (Q, B, (2,))],
    ),
    "OpenAI's preferences": (
        [
            {
                "input": {"messages": [user(Q)], "tools": []},
                "preferred_output": [assistant(A)],
                "non_preferred_output": [assistant(B)],
            }
        ],
        PAIR,
    ),
    "ms-swift": ([{"messages": [user(Q), assistant(A)], "rejected_response": B}], PAIR),
    "its query and history": (
        [{"query": Q, "response": A, "rejected_response": B, "history": [["Hi", "Hello"]]}],
        [(f"Hi|Hello|{Q}", *rest) for _, *rest in PAIR],
    ),
    "Langfuse": (
        [
            {"input": {"messages": [user(Q)]}, "output": assistant(A), "user-feedback": [1]},
            {"input": {"messages": [user(Q)]}, "output": assistant(B), "user-feedback": None},
        ],
        RATED,
    ),
    "a traced function": (
        [{"input": {"args": [Q], "kwargs": {}}, "output": {"answer": A, "n": 1}, "score": 1}],
        RATED,
    ),
    "quoted texts": ([{"input": json.dumps(Q), "output": json.dumps(A), "score": 1}], RATED),
    "a reply that is JSON": (
        [{"input": Q, "output": '{"answer": "Yes"}', "score": 1}],
        [(Q, '{"answer": "Yes"}', (1,))],
    ),
    "a question and a reply that only look like envelopes": (
        [{"question": '{"a": "b"}', "answer": "[[1, 2], [3, 4]]", "score": 1}],
        [('{"a": "b"}', "[[1, 2], [3, 4]]", (1,))],
    ),
    "a sender beside an exchange": (
        [{"sender": "customer", "message": Q, "response": A, "score": 1}],
        RATED,
    ),
    "LangSmith": (
        [
            {
                "inputs": {"messages": [{"type": "human", "content": Q}]},
                "outputs": {"output": A},
                "feedback_stats": {"user_score": {"n": 1, "avg": 1}},
            }
        ],
        RATED,
    ),
    "LangChain's dumps": (
        [
            {
                "inputs": {
                    "messages": [[dumped("SystemMessage", "Be brief."), dumped("HumanMessage", Q)]]
                },
                "outputs": {"generations": [[{"text": A, "message": dumped("AIMessage", A)}]]},
                "feedback": [{"key": "thumbs", "score": 1}],
            }
        ],
        SYSTEM,
    ),
    "an agent's whole state": (
        [{"inputs": {"question": Q}, "outputs": {"messages": [user(Q), assistant(A)]}, "vote": 1}],
        RATED,
    ),
    "Anthropic": (
        [
            {
                "request": {"system": "Be brief.", "messages": [user(Q)]},
                "response": assistant([{"type": "text", "text": A}], type="message"),
                "rating": 1,
            }
        ],
        SYSTEM,
    ),
    "Gemini": (
        [
            {
                "request": {
                    "systemInstruction": {"parts": [{"text": "Be brief."}]},
                    "contents": [{"role": "user", "parts": [{"text": Q}]}],
                },
                "response": {
                    "candidates": [{"content": {"role": "model", "parts": [{"text": A}]}}]
                },
                "rating": 1,
            }
        ],
        SYSTEM,
    ),
    "AnythingLLM": (
        [
            {"prompt": Q, "response": x, "rating": y}
            for x, y in ((A, "GOOD"), (B, "BAD"), ("", "--"))
        ],
        PAIR,
    ),
    "plain words": ([{"Question": Q, "Answer": A, "Stars": 1, "Feedback": "good"}], RATED),
    "speakers as columns": ([{"User": Q, "Bot": A, "Thumbs": "up"}], RATED),
    "retrieved text": (
        [{"context": "Open till ten.", "prompt": Q, "completion": A, "rating": 1}],
        [(f"Open till ten.\n\n{Q}", A, (1,))],
    ),
    "passages and a history": (
        [
            {
                "chat_history": [["Hi", "Hello"]],
                "contexts": ["Open till ten.", {"page_content": "No dogs."}],
                **{"question": Q, "answer": A, "score": 1},
            }
        ],
        [(f"Hi|Hello|Open till ten.\n\nNo dogs.\n\n{Q}", A, (1,))],
    ),
    **{
        f"a row whose {name} withdraws it": (
            [
                {"prompt": Q, "completion": A, "rating": 1, name: kept},
                {"prompt": Q, "completion": B, "rating": 0, name: gone},
            ],
            RATED,
        )
        for name, kept, gone in [
            ("deleted", False, True),
            ("weight", 1, 0),
            ("status", "done", "Draft"),
            ("deleted_at", None, "2026-01-05"),
        ]
    },
    "HelpSteer": (
        [
            {
                "prompt": f"Hi\n<extra_id_1>Assistant\nYes?\n<extra_id_1>User\n{Q}",
                "response": A,
                "helpfulness": 4,
                "verbosity": 1,
            }
        ],
        [(f"Hi|Yes?|{Q}", A, (4, 1))],
    ),
    "UltraFeedback": (
        [
            {
                "instruction": Q,
                "completions": [
                    {"response": x, "annotations": {"helpfulness": {"Rating": y, "Why": "ok"}}}
                    for x, y in ((A, "1"), (B, "0"), ("Eh?", "N/A"))
                ],
            }
        ],
        PAIR,
    ),
    "texts with their ratings": ([{"prompt": Q, "generations": [A, B], "ratings": [1, 0]}], PAIR),
    "ranked answers": (
        [{"prompt": Q, "answers": [{"answer": A, "rank": 1}, {"answer": B, "rank": 2}]}],
        PAIR,
    ),
    "labels as lists of fields": (
        [{"prompt": Q, "reply": A, "labels": {"name": ["spam", "quality"], "value": [None, 1]}}],
        RATED,
    ),
    "a history and nothing else": ([{"history": [[Q, A]], "liked": True}], RATED),
    "a bot's name as the winner": (
        [{"prompt": Q, "response_1": A, "response_2": B, "model_a": "x", "winner": "x"}],
        PAIR,
    ),
    "Chainlit": (
        [
            step("u", "user_message", Q, feedback=None),
            step("a", "assistant_message", A, "u", feedback={"forId": "a", "value": 1}),
        ],
        RATED,
    ),
    "a rated step in a longer thread": (
        [
            step("u1", "user_message", "Hi"),
            step("a1", "assistant_message", "Hello", "u1"),
            step("u2", "user_message", Q),
            step("run", "run", "", "u2", feedback={"forId": "run", "value": 1}),
            step("a2", "assistant_message", A, "run"),
        ],
        [(f"Hi|Hello|{Q}", A, (1,))],
    ),
}


def as_cells(rows):
    return [
        {k: json.dumps(v) if isinstance(v, (list, dict)) else v for k, v in row.items()}
        for row in rows
    ]


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_is_read_as_json_and_as_a_table_and_once_written_out(name, tmp_path):
    rows, expected = EXPORTS[name]
    pd.DataFrame(as_cells(rows)).to_csv(tmp_path / "r.csv", index=False)
    records, _ = read(jsonl(tmp_path / "r.jsonl", *rows))
    assert brief(records) == expected
    assert brief(read(tmp_path / "r.csv")[0]) == expected
    assert read([record.fields for record in records])[0] == records


def test_a_tree_gives_each_reply_its_branch_its_labels_and_its_rank():
    later = node("prompter", "When?", 0.5, node("assistant", "8.", 1.0))
    replies = [
        node("assistant", A, 0.75, later, rank=0),
        node("assistant", B, 0.25, rank=1),
        node("assistant", "Spam", 0.0, deleted=True),
    ]
    tree = [{"message_tree_id": "t", "prompt": node("prompter", Q, 0.5, *replies)}]
    found = [(x.prompt[-1].content, len(x.prompt), x.completion, x.ratings) for x in read(tree)[0]]
    assert found == [(Q, 1, A, (0.75,)), ("When?", 3, "8.", (1,)), (Q, 1, B, (0.25,))]
    audit = bpg_jax.check(tree)
    assert (audit.comparisons, audit.skipped) == (1, {"marked as deleted": 1})


def test_messages_that_branch_are_not_read_in_a_line():
    turns = [user(Q), assistant(B, parent_id=0, rating=0), assistant(A, parent_id=0, rating=1)]
    line = {"messages": [turn | {"id": n} for n, turn in enumerate(turns)]}
    assert brief(read([line])[0]) == PAIR[::-1]


def test_anthropic_s_tool_calls_and_endings():
    call = {"type": "tool_use", "id": "c", "name": "tables", "input": {"at": 8}}
    result = {"type": "tool_result", "tool_use_id": "c", "content": "2 free"}
    request = {"messages": [user(Q), assistant([call]), user([result])]}
    rows = [
        {"request": request, "response": assistant([{"type": "text", "text": x}], stop_reason=x)}
        for x in ("end_turn", "stop_sequence", "max_tokens")
    ]
    records, _ = read(rows, "replies")
    assert [record.finished for record in records] == [True, True, False]
    assert [(x.role, x.text) for x in records[0].prompt[1:]] == [
        ("assistant", '{"name": "tables", "arguments": {"at": 8}}'),
        ("tool", "2 free"),
    ]


def test_only_submitted_answers_count_each_with_its_rater():
    flat = {"q.responses": [5, 1, 2], "q.responses.users": ["ana", "bo", "cy"]}
    flat["q.responses.status"] = ["submitted", "discarded", "draft"]
    [record], notes = read([{"prompt": Q, "reply": A} | flat], rating_column="q.responses")
    assert (record.ratings, record.raters, "was left out" in notes) == ((5,), ("ana",), True)


def test_plain_words_need_no_flags(tmp_path):
    table = "Question,Answer,Stars,Reviewer\na,b,5,ana\nc,d,4,bo\ne,f,0,ana\n"
    audit = bpg_jax.check(text(tmp_path / "r.csv", table))
    assert (audit.ratings, audit.mean_rating, audit.raters, audit.columns_unused) == (3, 3, 2, [])
    assert "Stars (as rating)" in str(audit)


def test_criteria_are_kept_apart():
    rows = [{"prompt": Q, "response": x, "verbosity": 0, "helpfulness": 4} for x in (A, B)]
    audit = bpg_jax.check(rows)
    assert (audit.ratings, audit.mean_rating) == (2, 4)
    assert [x.criterion for x in audit.measures] == ["helpfulness", "verbosity"]


def test_a_dotted_path_leads_into_a_cell(tmp_path):
    rows = [{"In": {"ask": Q, "lang": "en"}, "Out": {"said": A, "ms": 3}, "rating": 1}]
    pd.DataFrame(as_cells(rows)).to_csv(tmp_path / "r.csv")
    paths = {"prompt_column": "in.ask", "completion_column": "Out.said"}
    assert brief(read(tmp_path / "r.csv", **paths)[0]) == RATED


def test_a_model_answer_passes_through_and_old_ratings_do_not():
    [record] = read_prompts([{"question": Q, "answer": A, "stars": 5}])
    assert (record.fields["answer"], "stars" in record.fields) == (A, False)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"prompt": Q, "response_a": A, "response_b": B, "rating": 4}], "one for two replies"),
        ([{"prompt": Q, "response": A, "toxicity": 0.9}], "has no 'rating'"),
        ([{"prompt": Q, "response1": A, "response2": B, "overall_preference": -2}], "may say"),
        ([{"prompt": Q, "responses": [A, B], "rating": 4}], "not one rating for each"),
        ([{"prompt": Q, "answer": A, "response": B, "rating": 1}], "--completion_column=response"),
        ([{"input": {"a": Q, "b": A}, "output": A, "score": 1}], "--prompt_column=input.a"),
        ([{"Question": Q, "Answer": 1.5, "Stars": 1}], "column 'Answer': the completion is 1.5"),
        ([{"Question": None, "Answer": A, "Stars": 1}], "column 'Question': the prompt is empty"),
        ([{"prompt": Q, "reply": A, "Grade": x} for x in ("good", "fair")], "'Grade' is 'fair'"),
        ([step("a", "assistant_message", A, "lost")], "'lost', which is not in the file"),
        ([step("a", "assistant_message", A, "a")], "form a loop"),
    ],
)
def test_what_cannot_be_known_is_refused_by_its_own_name(rows, message):
    with pytest.raises(UserError, match=message):
        read(rows)


def test_one_message_guesses_all_missing_columns(tmp_path):
    path = text(tmp_path / "r.csv", f'Nr,Kanal,Frage,Antwort,Note\n1,chat,{Q},"{A}",4\n')
    flags = "--prompt_column=Frage --completion_column=Antwort --rating_column=Note"
    with pytest.raises(UserError, match=f"has no 'prompt', 'completion' or 'rating'.*{flags}$"):
        bpg_jax.check(path)
    audit = bpg_jax.check(path, prompt_column="Frage", completion_column="Antwort")
    assert (audit.read_as["Frage"], audit.unfinished) == ("prompt", None)
    assert "--rating_column=Note" in audit.warnings[0]


@pytest.mark.parametrize("data", [None, 5, b"r.csv", [1], ["r.csv", {}], {"prompt": Q}, print])
def test_data_of_a_wrong_type_is_a_user_error(data):
    with pytest.raises(UserError, match="Give "):
        bpg_jax.check(data)
