"""The standard names of columns, and what else people and programs call them."""

import functools
from typing import Any

from bpg_jax.data.containers.text import Row
from bpg_jax.data.fields.numbers import folded
from bpg_jax.data.records import REPLY_FIELDS

# Standard name -> the field of `Columns` that says where it is.
FLAGS = {
    "prompt": "prompt_column",
    "completion": "completion_column",
    "rating": "rating_column",
    "rater": "rater_column",
    "conversation_id": "conversation_column",
    "turn": "turn_column",
    "context": "context_column",
    "system": "system_column",
    "model": "model_column",
    "criterion": "criterion_column",
    "scale": "scale_column",
}
ID_NAMES = ("sample_id", "response_id", "custom_id", "request_id", "id")
# How a rating that is kept apart names its reply, the most telling first.
LINK_NAMES = (*ID_NAMES[:-1], "message_id", "for_id", "run_id", "span_id", "trace_id", "id")
PAIR_SIDES = ("chosen", "rejected", "response_a", "response_b", "rejected_response")
SPOKEN = "messages in the row"  # The field of a row that is one message, and not an exchange.
RATED = ("rating", "ratings", "judgements", "outcome", "rank", "conversation_rating")
STANDARD = (
    *("messages", "tools", "tokenizer", "temperature", "top_p", "instruction", "history", "winner"),
    *ID_NAMES,
    *PAIR_SIDES,
    *REPLY_FIELDS,
)


@functools.lru_cache(maxsize=4096)
def spelling(name: str) -> str:
    """Alike for "Worker ID", "worker_id" and "WorkerId"."""
    return folded(name).replace(" ", "").replace("-", "")


def spelled(names: str) -> tuple[str, ...]:
    return tuple(map(spelling, names.split()))


# These serve where a file has neither the standard name nor one of its `RIVALS`.
USUAL = {
    "chosen": spelled("chosen_response chosen_messages preferred_output"),
    "rejected": spelled("non_preferred_output"),
    "rejected_response": spelled("rejected_messages"),
    "response_a": spelled("answer_a reply_a output_a completion_a conversation_a response_1"),
    "response_b": spelled("answer_b reply_b output_b completion_b conversation_b response_2"),
    "winner": spelled("preference preferred better choice"),
    "prompt": spelled(
        "question query input inputs request message input_text user_query user_question "
        "user_message user_input user_prompt customer_message attributes.input.value"
    ),
    "completion": spelled(
        "response reply answer output outputs generation output_text ai_response ai_message "
        "bot_response bot_reply bot_answer bot_message model_response model_output model_answer "
        "assistant_response assistant_reply assistant_message chatbot_response llm_response "
        "actual_output generated_answer attributes.output.value"
    ),
    "label": spelled("kto_tag"),
    "rater": spelled(
        "worker_id rater_id rater_name rated_by reviewer reviewer_id reviewer_name annotator "
        "annotator_id labeler labeller evaluator grader judge author_user_id"
    ),
    "system": spelled("system_prompt system_message custom_system_prompt"),
    "history": spelled("chat_history conversation_history"),
    "context": spelled(
        "contexts retrieved_context retrieved_contexts retrieval_context retrieved_documents "
        "retrieved_text documents passages"
    ),
    "finish_reason": spelled("stop_reason done_reason"),
    "turn": spelled(
        "turn_number turn_no turn_num turn_index turn_idx turn_id message_index message_number"
    ),
    # Only where rows are turns. Elsewhere a "session" may be a whole project.
    "conversation_id": spelled(
        "conversation conv_id conv thread_id thread chat_id chat dialogue_id dialog_id dialogue "
        "message_tree_id session_id session"
    ),
}
RIVALS = {
    "prompt": ("messages", "instruction", SPOKEN),
    "completion": ("chosen", "response_a", SPOKEN),
    "rater": ("raters",),
    "rating": ("ratings", "label", "judgements"),
    "label": ("rating", "ratings"),
}
# Alone, "user" is more often an id. Together, these are a prompt and its reply.
SPEAKER_COLUMNS = (spelled("user human customer q"), spelled("assistant bot ai chatbot a"))

# Where no column is called `rating`, all of these are read: the reply's whole worth,
WORTH = spelled(
    "stars star_rating score thumbs thumb vote grade liked user_rating human_rating user_score "
    "human_score overall overall_rating overall_score feedback_rating feedback_score "
    "feedback_value feedback.value feedback.score feedback.rating result.score"
)
# criteria, which are kept apart,
TRAITS = spelled("toxicity complexity verbosity")  # More is not better, so alone they are none.
CRITERIA = TRAITS + spelled(
    "quality helpfulness helpful correctness accuracy relevance coherence fluency honesty "
    "truthfulness safety"
)
# and fields that hold ratings in some programs' files and comments in others.
HOLDERS = spelled(
    "feedback user_feedback feedbacks feedback_stats feedback_scores scores labels annotations "
    "evaluations"
)


def column_of(row: Row, name: str) -> str | None:
    """The row's own spelling of a name."""
    return name if name in row else _spellings(tuple(row)).get(spelling(name))


@functools.lru_cache(maxsize=256)
def _spellings(header: tuple[str, ...]) -> dict[str, str]:
    return {spelling(column): column for column in reversed(header)}


def value_of(row: Row, *names: str) -> Any:
    """That of the first of these columns that is filled."""
    values = (row.get(column_of(row, name) or name) for name in names)
    return next((value for value in values if value is not None and value != ""), None)


def without(row: Row, *names: str) -> Row:
    return {name: value for name, value in row.items() if name not in names}
