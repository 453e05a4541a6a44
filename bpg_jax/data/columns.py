"""Where in a file the prompts, replies and ratings are, and how they are spelled."""

import dataclasses

from bpg_jax.options import Options, option


@dataclasses.dataclass(frozen=True, kw_only=True)
class Columns(Options):
    prompt_column: str = option("prompt", "The column or field that holds the prompt.")
    completion_column: str = option(
        "completion",
        "The column or field that holds the reply. In any column's name, {i} stands for an item's "
        "number and unfolds a row of several items.",
    )
    rating_column: str = option(
        "rating", "The column or field that holds the rating. A.B is the field B inside A."
    )
    rater_column: str = option("rater", "The column or field that names the rater.")
    conversation_column: str = option(
        "conversation_id", "The column or field that names the conversation."
    )
    system_column: str | None = option(
        None, "The column or field that holds the system message. By default `system`."
    )
    system: str | None = option(None, "A system message, for every prompt that has none.")
    model_column: str | None = option(
        None, "The column or field that names the bot that replied. By default `model`."
    )
    context_column: str | None = option(
        None,
        "The column or field of retrieved text that the bot saw with the prompt. By default "
        "`context` or the like. Empty: there is none.",
    )
    turn_column: str | None = option(
        None,
        "The column or field that numbers a conversation's rows, from which each reply's history "
        "is rebuilt. By default `turn` or the like. Empty: each row stands alone.",
    )
    criterion_column: str | None = option(
        None, "The column or field that says what a rating is of. By default `criterion`."
    )
    scale_column: str | None = option(
        None, "The column or field that gives a rating's scale. By default `scale`."
    )
    rating_scale: str | None = option(
        None, "The scale of ratings that state none: '1 to 5', or 'a.csv=1 to 5,b.csv=0 to 1'."
    )
    records_key: str | None = option(
        None, "The key under which a JSON file lists its records. A.B is the key B inside A."
    )
    rating_words: str | None = option(
        None, "Numbers for ratings given as words: 'bad=0,fine=1,good=2,n/a='. No number: unrated."
    )
    criteria: str | None = option(
        None, "Make the rating a weighted mean of several columns: 'helpful=2,polite=1,rude=-1'."
    )
    whole_conversations: bool = option(
        False, "A rating beside `messages` is for the whole conversation, not for its last reply."
    )
    ratings_file: str | None = option(None, "A file of ratings to join to the replies by id.")
    requests_file: str | None = option(
        None, "The OpenAI or vLLM requests, if --data holds only their responses."
    )
    id_column: str | None = option(
        None,
        "The columns or fields by which ratings are joined to replies, with commas between. By "
        "default the most telling id, or the conversation and the turn.",
    )
    worksheet: str | None = option(None, "The sheet of an xlsx file, if several hold the columns.")
    encoding: str | None = option(
        None, "The encoding of text files, such as cp1252. By default it is detected."
    )

    @property
    def joined_files(self) -> list[str]:
        return [path for path in (self.ratings_file, self.requests_file) if path]
