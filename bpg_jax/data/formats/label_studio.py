"""Label Studio's JSON export. A column flag names a field of a task's data, or a control."""

from typing import Any

from bpg_jax.data.containers.text import Row, Rows
from bpg_jax.data.formats.adapter import Context

_ANSWERS = ("rating", "number", "choices", "text")  # The keys under which controls answer.


def task(place: str, row: Row, context: Context) -> Rows:
    """A row for each annotation. Drafts and predictions are nobody's ratings."""
    if not isinstance(row.get("data"), dict) or not isinstance(row.get("annotations"), list):
        yield place, row
        return
    shared = {"id": row.get("id")} | row["data"]
    if not row["annotations"]:
        yield place, shared
    for number, annotation in enumerate(row["annotations"], 1):
        here, author = f"{place}, annotation {number}", annotation.get("completed_by")
        if annotation.get("was_cancelled"):
            context.notes.skip("that an annotator skipped in Label Studio", here)
            continue
        results = [result for result in annotation["result"] if "from_name" in result]
        answers: dict[str, list[Any]] = {}
        for result in results:
            answers.setdefault(result["from_name"], []).append(result["value"])
        rater = author.get("email") or author.get("id") if isinstance(author, dict) else author
        yield here, shared | {name: _answer(x) for name, x in answers.items()} | {"rater": rater}


def _answer(values: list[Row]) -> Any:
    """A control's answer, or a list of them if it gave several."""
    answers = [next((value[key] for key in _ANSWERS if key in value), value) for value in values]
    flat = [item for x in answers for item in (x if isinstance(x, list) else [x])]
    return flat[0] if len(flat) == 1 else flat
