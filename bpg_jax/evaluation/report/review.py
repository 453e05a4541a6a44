"""What training did to a model's greedy replies, kept as JSON so that a report needs no model."""

from collections.abc import Mapping, Sequence
from typing import Any

from bpg_jax.data.records import Origin, Prompt, Record
from bpg_jax.data.tokens.tokenizer import Tokenizer
from bpg_jax.inference.sampling import Reply
from bpg_jax.inference.scoring import encode_for, score_examples
from bpg_jax.inference.wording import commonest_opening, habits, word_changes
from bpg_jax.models.policy import Model

SHOWN = 10  # Examples, and words each way.
SHOWN_TURNS = 3
_FEWEST = 4  # Replies that can show a habit.
SHOWN_CHARACTERS = 400


def review(
    models: tuple[Model, Model],
    prompts: Sequence[Prompt],
    old: Sequence[Reply],
    new: Sequence[Reply],
    max_tokens: int,
) -> dict[str, Any]:
    """Compares the replies of the models before and after training."""
    changed = [index for index in range(len(prompts)) if old[index].text != new[index].text]
    shown = changed[:SHOWN]  # The prompts are in random order, so these are not the best cases.
    rows = [(prompts[index], replies[index]) for index in shown for replies in (old, new)]
    marked = _mark_changes(*models, rows) if rows else []
    return {
        "prompts": len(prompts),
        "changed": len(changed),
        "max_tokens": max_tokens,
        "before": habits(old),
        "after": habits(new),
        "opening": commonest_opening([x.text for x in old], [x.text for x in new]),
        **word_changes([reply.text for reply in old], [reply.text for reply in new], SHOWN),
        "examples": [
            {"prompt": last_turns(prompts[index]), "before": first, "after": second}
            for index, first, second in zip(shown, marked[::2], marked[1::2], strict=True)
        ],
    }


def stock_signs(reviewed: Mapping[str, Any] | None) -> list[str]:
    """Sentences on how replies have grown alike. A rater who sees one at a time cannot notice."""
    if not reviewed:
        return []
    signs, count, opening = [], reviewed["prompts"], reviewed.get("opening")
    old, new = (round(reviewed[side]["distinct"] * count) for side in ("before", "after"))
    if new > 1.25 * old:  # However they begin, they are less alike than they were.
        return []
    if opening and opening["after"] >= max(count / 2, opening["before"] + count / 5, _FEWEST):
        signs.append(
            f'{opening["after"]} of {count} replies now begin "{opening["word"]}", up from '
            f"{opening['before']}."
        )
    if new < min(0.8 * old, old - _FEWEST):
        signs.append(f"Only {new} of {count} replies now differ from one another, down from {old}.")
    return signs


def pieces(
    tokenizer: Tokenizer, ids: Sequence[int], changes: Sequence[float]
) -> list[tuple[str, float]]:
    """Splits the text of `ids` at token boundaries, giving each piece its tokens' summed change.

    Tokens that spell only part of a character join the piece that completes it.
    """
    whole, done, pending = tokenizer.decode(ids), 0, 0.0
    result = []
    for count, change in enumerate(changes, start=1):
        pending += float(change)
        prefix = tokenizer.decode(ids[:count])
        if count == len(ids) or (len(prefix) > done and whole.startswith(prefix)):
            result.append((prefix[done:], round(pending, 3)))
            done, pending = len(prefix), 0.0
    return result


def _mark_changes(
    before: Model, after: Model, rows: Sequence[tuple[Prompt, Reply]]
) -> list[dict[str, Any]]:
    """Each reply in pieces, with how far training moved each piece's log-probability."""
    records = [
        Record(
            prompt=prompt,
            completion=reply.text,
            token_ids=tuple(map(int, reply.token_ids)),
            finished=reply.finished,
            origin=Origin(tokenizer=before.tokenizer.fingerprint),
        )
        for prompt, reply in rows
    ]
    examples = encode_for(before, records)
    scores = score_examples(before, examples), score_examples(after, examples)
    marked = []
    for record, ids, old, new in zip(examples.records, examples.replies, *scores, strict=True):
        length, changes = len(ids) - record.finished, (new - old).tolist()
        marked.append(
            {
                "pieces": pieces(before.tokenizer, ids[:length].tolist(), changes[:length]),
                "end": round(changes[-1], 3) if record.finished else None,
            }
        )
    return marked


def last_turns(prompt: Prompt) -> list[tuple[str, str]]:
    return [
        (role, text if len(text) <= SHOWN_CHARACTERS else "…" + text[-SHOWN_CHARACTERS:])
        for role, text in ((message.role, message.text) for message in prompt[-SHOWN_TURNS:])
    ]
