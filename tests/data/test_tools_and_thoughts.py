"""Tool calls and reasoning reach the model's own template, and long prompts keep their ends."""

import pytest

from bpg_jax.data.examples import encode
from bpg_jax.data.tokens.chat_tokenizer import ChatTokenizer
from tests.data.data_files import assistant, read, user
from tests.models.huggingface_folders import TEMPLATE, write_tokenizer

TOOLS = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]
CALL = {"id": "1", "type": "function", "function": {"name": "look", "arguments": {"día": 3}}}
CALLING = (
    "{% if tools %}<|open|>tools\n{{ tools | tojson }}<|close|>\n{% endif %}"
    "{% for m in messages %}<|open|>{{ m.role }}\n{{ m.content }}"
    "{% for call in m.tool_calls or [] %}<call>{{ call.function | tojson }}</call>{% endfor %}"
    "<|close|>\n{% endfor %}{% if add_generation_prompt %}<|open|>assistant\n{% endif %}"
)
TURNS = (
    "{% for m in messages %}<|open|>{{ m.role }}\n{{ m.content.split('</think>')[-1] }}<|close|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|open|>assistant\n"
)


def encoded(folder, template, row, limit=1000):
    tokenizer = ChatTokenizer.load(write_tokenizer(folder, template=template))
    examples = encode(
        read([row], "replies")[0], tokenizer, max_prompt_tokens=limit, max_reply_tokens=999
    )
    return tokenizer, examples


def test_a_call_and_its_history_give_transformers_tokens(tmp_path):
    transformers = pytest.importorskip("transformers")
    result = {"role": "tool", "tool_call_id": "1", "content": "3"}
    turns = [
        user("Free?"),
        assistant("", tool_calls=[CALL]),
        result,
        assistant("Again.", tool_calls=[CALL]),
    ]
    _, examples = encoded(tmp_path, CALLING, {"messages": turns, "tools": TOOLS})
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path)
    for end, prompt, reply in zip((1, 3), examples.prompts, examples.replies, strict=True):
        asked = theirs.apply_chat_template(turns[:end], tools=TOOLS, add_generation_prompt=True)
        assert prompt.tolist() == asked["input_ids"]
        whole = theirs.apply_chat_template(turns[: end + 1], tools=TOOLS)["input_ids"]
        assert [*prompt, *reply] == whole[:-1]  # A line break follows the end token.


def test_a_template_without_tools_says_so_and_keeps_the_call_as_text(tmp_path):
    row = {"prompt": "Free?", "completion": [assistant("", tool_calls=[CALL])]}
    tokenizer, examples = encoded(tmp_path, TEMPLATE, row)
    assert tokenizer.ignores() == {"tools", "tool_calls", "reasoning_content"}
    assert tokenizer.decode(examples.replies[0]) == '{"name": "look", "arguments": {"día": 3}}'


@pytest.mark.parametrize("cue", ["", "<think>\n"])
@pytest.mark.parametrize(
    "reply",
    [
        assistant("<think>\nWhy.\n</think>\n\nYes."),
        assistant("Why.\n</think>\n\nYes."),
        assistant("Yes.", reasoning_content="Why."),
    ],
)
def test_reasoning_is_one_closed_block_before_the_answer(cue, reply, tmp_path):
    row = {"prompt": "Free?", "completion": [reply]}
    tokenizer, examples = encoded(tmp_path, TURNS + cue + "{% endif %}", row)
    whole = tokenizer.spell([*examples.prompts[0], *examples.replies[0]])
    assert whole.endswith("<|open|>assistant\n<think>\nWhy.\n</think>\n\nYes.<|close|>")


def test_a_plain_answer_closes_a_block_that_the_cue_opened(tmp_path):
    row = {"prompt": "Free?", "completion": "Yes."}
    tokenizer, examples = encoded(tmp_path, TURNS + "<think>\n{% endif %}", row)
    assert tokenizer.spell(examples.replies[0]) == "\n</think>\n\nYes.<|close|>"


def test_a_cut_prompt_keeps_its_tools_its_opening_and_its_end(tmp_path):
    turns = [user("Old."), assistant("Older."), user("FIRST " + "so on " * 2_000_000 + "LAST")]
    row = {"prompt": turns, "completion": "Yes.", "tools": TOOLS}
    tokenizer, examples = encoded(tmp_path, CALLING, row, limit=200)
    text = tokenizer.decode(examples.prompts[0])
    assert [word in text for word in ("look", "Old", "FIRST", "LAST")] == [True, False, True, True]
    assert (len(examples.cut), 190 < len(examples.prompts[0]) <= 200) == (1, True)
