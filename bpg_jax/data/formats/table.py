"""Every shape that is read. To add one, write its adapter and give it a line here.

Most exports need none, only the general steps: the usual names in `fields/names.py`, JSON in cells,
and links between messages.
"""

from bpg_jax.data.fields.names import SPOKEN
from bpg_jax.data.fields.speakers import SPEAKER_KEYS
from bpg_jax.data.formats import (
    conversations,
    feedback_tables,
    label_studio,
    links,
    nesting,
    open_webui,
    pairs,
    surroundings,
    transcripts,
    turns,
)
from bpg_jax.data.formats.adapter import Adapter, Gatherer

# These see a file's own column names, and the column flags apply to what they yield.
EXPORTS = (
    Adapter("Open WebUI's feedback", ("snapshot", "meta"), open_webui.feedback),
    Adapter("a Label Studio task", ("annotations",), label_studio.task),
    Adapter("a Qualtrics response", ("StartDate", "RecordedDate"), feedback_tables.qualtrics),
    Adapter("a Mechanical Turk result", ("AssignmentStatus",), feedback_tables.mechanical_turk),
    Adapter("Dify's feedback", ("ai_response",), feedback_tables.dify),
    Adapter("a tree of messages", nesting.TREES, nesting.tree, nesting.is_tree),
    Adapter("several replies", nesting.REPLY_LISTS, nesting.several_replies),
    Adapter("one message", SPEAKER_KEYS, links.one_message, links.may_be_message),
    Adapter("a ShareGPT record", ("conversations", "conversation"), conversations.as_messages),
    Adapter("three winner columns", ("winner_model_a", "winner_a"), pairs.winner_columns),
)
WITHDRAWN = Adapter("a withdrawn row", feedback_tables.WITHDRAWALS, feedback_tables.withdrawn)
# These see the standard names, and end with one row for each reply.
SHAPES = (
    Adapter("an Alpaca record", ("instruction",), surroundings.instruction),
    Adapter("a transcript", ("prompt", "text"), transcripts.transcript, transcripts.may_be_one),
    Adapter("a history", ("history", "context"), surroundings.history),
    Gatherer("numbered turns", ("turn",), turns.with_histories, turns.is_exchange),
    Gatherer("linked messages", (SPOKEN,), links.replies),
    WITHDRAWN,
    Adapter("a choice of A or B", ("response_a",), pairs.a_or_b),
    Adapter("a preference pair", ("chosen", "rejected_response"), pairs.chosen_and_rejected),
    Adapter("a conversation", ("messages",), conversations.turns),
    Adapter("retrieved text", ("context",), surroundings.retrieved),
    Adapter("a system message", ("system",), surroundings.system_message),
)
