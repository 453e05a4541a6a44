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
    rater_column: str = option(
        "rater", "The column or field that names the rater. WorkerId and _worker_id need no flag."
    )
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
    id_column: str = option(
        "id",
        "The column or field by which ratings are joined to replies. sample_id, response_id, "
        "custom_id and request_id need no flag.",
    )
    worksheet: str | None = option(None, "The sheet of an xlsx file, if several hold the columns.")
    encoding: str = option("utf-8-sig", "The encoding of text files, such as cp1252 or utf-16.")

    @property
    def joined_files(self) -> list[str]:
        return [path for path in (self.ratings_file, self.requests_file) if path]
