"""Thinking, dates and other habits of real chat templates and tokenizers."""

import ast
import datetime
import json
import re

import pytest

import bpg_jax
from bpg_jax.data.examples import has_own_ids
from bpg_jax.data.reading import read_replies
from bpg_jax.data.tokens import chat_template
from bpg_jax.errors import UserError
from bpg_jax.inference.behaviour import logged_sources
from bpg_jax.inference.sampling import Reply
from bpg_jax.inference.scoring import encode_for
from bpg_jax.models.folder import load_model, with_system
from bpg_jax.models.huggingface.ollama import modelfile
from tests.data.data_files import assistant, user
from tests.models.huggingface_folders import dialogue, write_model, write_tokenizer

# It behaves as Qwen3's does, and prints the date as SmolLM3's does.
TEMPLATE = """{{ strftime_now('%d %B %Y') }}{% for m in messages %}
<|open|>{{ m.role }}
{% if loop.last and m.role == 'assistant' %}{{ '<think>\n\n</think>\n\n' }}{% endif %}
{{ m.content }}<|close|>
{% endfor %}
{% if add_generation_prompt %}
<|open|>assistant
{% if enable_thinking is false %}{{ '<think>\n\n</think>\n\n' }}{% endif %}
{% endif %}"""
WHOLE = "<think>\nWhy.\n</think>\n\nYes."
PLAIN, INLINE = ({"prompt": "Free?", "completion": text} for text in ("Yes.", WHOLE))
APART = {"prompt": "Free?", "completion": [assistant("Yes.", reasoning_content="Why.")]}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = write_model(tmp_path_factory.mktemp("thinker"), model_type="qwen3", head_dim=8)
    return write_tokenizer(folder, template=TEMPLATE)


@pytest.mark.parametrize(
    ("rows", "flag", "thinks"),
    [
        ([], None, False),
        ([], True, True),
        ([APART, INLINE, PLAIN], None, True),
        ([APART, PLAIN, PLAIN], None, False),
        ([APART], False, False),
    ],
)
def test_thinking_follows_the_flag_and_then_the_replies(base, rows, flag, thinks):
    model = load_model(base, replies=read_replies(rows) if rows else [], thinking=flag)
    examples = encode_for(model, read_replies([INLINE]))
    prompt, reply = (model.tokenizer.spell(x) for x in (*examples.prompts, *examples.replies))
    assert prompt.endswith("assistant\n" if thinks else "assistant\n<think>\n\n</think>\n\n")
    assert reply == (WHOLE if thinks else "Yes.") + "<|close|>"
    assert examples.records[0].reply.as_dict() == APART["completion"][0]


def test_a_model_without_a_switch_refuses_what_it_cannot_do(tmp_path):
    assert not load_model(write_model(tmp_path), thinking=False).tokenizer.thinking
    with pytest.raises(UserError, match="no switch for thinking"):
        load_model(tmp_path, thinking=True)


@pytest.mark.parametrize(
    ("drawn", "message"),
    [
        (WHOLE + "<|close|>", assistant("Yes.", reasoning_content="Why.")),
        ("<think>\nWhy no", assistant("", reasoning_content="Why no")),
    ],
)
def test_samples_keep_reasoning_apart_and_read_back_as_drawn(base, drawn, message, monkeypatch):
    model, finished = load_model(base, thinking=True), drawn.endswith("<|close|>")
    ids = model.tokenizer.encode_replies([drawn.removesuffix("<|close|>")])[0] + [2] * finished
    reply = Reply(model.tokenizer.decode(ids), ids, [-1.0] * len(ids), finished)
    monkeypatch.setattr("bpg_jax.jobs.sample.sample_batches", lambda *_, **__: [{0: reply}])
    [row] = bpg_jax.sample(base, [{"prompt": "Free?"}], thinking=True).records
    assert (reply.text, row["completion"]) == (message["content"], [message])

    [record] = read_replies([row])
    assert has_own_ids(record, model.tokenizer)
    assert not has_own_ids(record, load_model(base).tokenizer)
    without_ids = read_replies([row | {"token_ids": None}])
    assert encode_for(model, without_ids).replies[0].tolist() == ids


@pytest.mark.parametrize("thinking", [True, False])
def test_a_server_s_log_probs_are_used_in_either_mode(base, thinking):
    [ids] = load_model(base).tokenizer.encode_replies([WHOLE if thinking else "Yes."])
    said = assistant("\n\nYes.", reasoning="\nWhy.\n") if thinking else assistant("Yes.")
    entries = [{"token": "x", "logprob": -1.0}] * (len(ids) + 1)
    choice = {"message": said, "finish_reason": "stop", "logprobs": {"content": entries}}
    request = {"messages": [user("Free?")], "chat_template_kwargs": {"enable_thinking": thinking}}
    records = read_replies([{"request": request, "response": {"choices": [choice]}}])
    model = load_model(base, replies=records)
    examples = encode_for(model, records)
    assert (model.tokenizer.thinking, examples.replies[0].tolist()) == (thinking, [*ids, 2])
    assert logged_sources(examples, model) == ["logged"]


def test_proposed_replies_keep_their_reasoning_apart(base, monkeypatch):
    [ids] = load_model(base).tokenizer.encode_replies([WHOLE])

    def sample_replies(model, prompts, *_, **__):
        return [Reply("Yes.", [*ids, 2], [], True)] * len(prompts)

    monkeypatch.setattr("bpg_jax.training.proposals.sample_replies", sample_replies)
    asked = [{"prompt": f"Is table {n} free?"} for n in range(4)]
    rows = bpg_jax.propose(base, asked, count=2, thinking=True).records
    assert [row["completion"] for row in rows] == 2 * [APART["completion"]]


def test_a_run_keeps_its_date_and_its_model_keeps_the_mode(base, tmp_path, monkeypatch):
    def run():
        return bpg_jax.pretrain([APART] * 4, tmp_path / "tuned", model=base, steps=1)

    class Later(datetime.date):
        @classmethod
        def today(cls):
            return cls(2100, 1, 2)

    first = run()
    with monkeypatch.context() as patch:
        patch.setattr(chat_template.datetime, "date", Later)
        assert run() == first
        tuned = load_model(tmp_path / "tuned")
    prompt = encode_for(tuned, read_replies([PLAIN])).prompts[0]
    assert tuned.tokenizer.spell(prompt).startswith("02 January 2100")
    assert tuned.tokenizer.thinking


@pytest.mark.parametrize("thinking", [True, False])
def test_an_export_keeps_its_mode_whatever_a_server_asks(base, tmp_path, thinking):
    transformers = pytest.importorskip("transformers")
    bpg_jax.export(base, tmp_path / "first", thinking=not thinking, system="Be brief.")
    bpg_jax.export(tmp_path / "first", tmp_path / "out", thinking=thinking)
    ours = load_model(tmp_path / "out")
    theirs = transformers.PreTrainedTokenizerFast.from_pretrained(tmp_path / "out")
    assert (ours.tokenizer.thinking, ours.tokenizer.system) == (thinking, "Be brief.")
    for asked in ({}, {"enable_thinking": not thinking}):
        ids = theirs.apply_chat_template([user("Free?")], add_generation_prompt=True, **asked)
        assert ids["input_ids"] == encode_for(ours, read_replies([PLAIN])).prompts[0].tolist()


def test_ollama_s_template_gives_the_same_prompts(base):
    model = with_system(load_model(base), 'Say """ and {{ .System }} \\ é.')
    text = modelfile(model, temperature=0.7, top_p=1.0)
    assert "PARAMETER temperature 0.7\n" in text
    pieces = re.findall(r'\{\{ ("[^"]*") \}\}', text.split('"""')[1])
    _, _, opening, before_bot, after_bot, cue = map(ast.literal_eval, pieces)
    [ids] = model.tokenizer.encode_prompts([dialogue("A", "B", "C")], 999)
    assert f"{opening}A{before_bot}B{after_bot}C{cue}" == model.tokenizer.spell(ids)


def test_no_modelfile_is_made_from_a_template_that_go_cannot_follow(tmp_path):
    write_tokenizer(write_model(tmp_path), template=TEMPLATE.replace("m.role }}", "loop.index }}"))
    assert modelfile(load_model(tmp_path), temperature=1.0, top_p=1.0) is None


def test_gemma_s_image_token_needs_no_row(tmp_path):
    """Its tokenizer has 262,145 entries, and the 270M and 1B models 262,144."""
    write_model(tmp_path, model_type="gemma3_text", vocab_size=262_144, hidden_size=4, head_dim=4)
    backend = json.loads((tmp_path / "tokenizer.json").read_text())
    backend["model"]["vocab"] |= {f"<unused{i}>": i for i in range(300, 262_144)}
    image = backend["added_tokens"][0] | {"id": 262_144, "content": "<image_soft_token>"}
    backend["added_tokens"].append(image)
    (tmp_path / "tokenizer.json").write_text(json.dumps(backend))
    model = load_model(tmp_path)
    examples = encode_for(model, read_replies([dict.fromkeys(PLAIN, "<image_soft_token>")]))
    assert max(*examples.prompts[0], *examples.replies[0]) < model.tokenizer.vocab_size == 262_144
    assert model.tokenizer.decode(examples.replies[0]) == "<image_soft_token>"
