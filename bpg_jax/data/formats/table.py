"""Every shape that is read. To add one, write its adapter and give it a line here."""

from bpg_jax.data.formats import (
    conversations,
    feedback_tables,
    label_studio,
    llama_factory,
    open_webui,
    pairs,
    transcripts,
)
from bpg_jax.data.formats.adapter import Adapter

# These see a file's own column names, and the column flags apply to what they yield.
EXPORTS = (
    Adapter("Open WebUI's feedback", ("snapshot", "meta"), open_webui.feedback),
    Adapter("a Label Studio task", ("annotations",), label_studio.task),
    Adapter("a Label Studio table", ("annotation_id",), label_studio.table_row),
    Adapter("a Qualtrics response", ("StartDate", "RecordedDate"), feedback_tables.qualtrics),
    Adapter("a Mechanical Turk result", ("AssignmentStatus",), feedback_tables.mechanical_turk),
    Adapter("Dify's feedback", ("ai_response",), feedback_tables.dify),
)
# These see the standard names, and end with one row for each reply.
SHAPES = (
    Adapter("an Alpaca record", ("instruction",), llama_factory.alpaca),
    Adapter(
        "a ShareGPT record", ("conversations", "conversation", "messages"), llama_factory.sharegpt
    ),
    Adapter("a choice of A or B", ("response_a",), pairs.a_or_b),
    Adapter("a preference pair", ("chosen",), pairs.chosen_and_rejected),
    Adapter("a transcript", ("prompt", "text"), transcripts.transcript),
    Adapter("a conversation", ("messages",), conversations.turns),
    Adapter("a system message", ("system",), conversations.system_message),
)
