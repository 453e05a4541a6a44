"""What training did to a model's greedy replies, kept as JSON so that a report needs no model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bpg_jax.data.examples import Examples
from bpg_jax.data.records import Origin, Prompt, Record
from bpg_jax.data.tokens.tokenizer import Tokenizer
from bpg_jax.evaluation.wording import habits, word_changes
from bpg_jax.inference.options import Decoding
from bpg_jax.inference.sampling import Reply, sample_replies
from bpg_jax.inference.scoring import encode_for, score_examples
from bpg_jax.models.policy import Model

PROMPTS = 128
SHOWN = 10  # Examples, and words each way.
SHOWN_TURNS = 3
SHOWN_CHARACTERS = 400
_SHORTEST_LIMIT = 64  # Tokens.
# The rise in the share of replies with each fault that counts as breaking down. Sound replies
# repeat a phrase now and then, the more so the longer they are.
_FAULTS = {
    "unfinished": (0.1, "never end"),
    "empty": (0.1, "are empty"),
    "repeating": (0.25, "repeat a phrase"),
}


class Reviewer:
    """Compares models with the one they were trained from, on a sample of the rated prompts."""

    def __init__(self, before: Model, rated: Examples, *, seed: int) -> None:
        distinct = list(dict.fromkeys(record.prompt for record in rated.records))
        order = np.random.default_rng(seed).permutation(len(distinct))
        self._prompts = [distinct[i] for i in order[: PROMPTS // 4 if before.is_large else PROMPTS]]
        # Raters may well prefer longer replies, so the limit lies far beyond what they were shown.
        long = int(np.percentile([len(reply) for reply in rated.replies], 95))
        self._limit = min(max(2 * long, _SHORTEST_LIMIT), before.policy.max_reply_tokens)
        self._before = before
        self._decoded: dict[str, list[Reply]] = {}

    def alarms(self, after: Model) -> list[str]:
        """Ways in which greedy replies broke down. Scoring logged replies cannot show these."""
        old, new = _habits(self._replies(self._before)), _habits(self._replies(after))
        return [
            f"{new[name]:.0%} of greedy replies now {fault}, up from {old[name]:.0%}."
            for name, (rise, fault) in _FAULTS.items()
            if new[name] - old[name] > rise
        ]

    def review(self, after: Model) -> dict[str, Any]:
        prompts, old, new = self._prompts, self._replies(self._before), self._replies(after)
        changed = [index for index in range(len(prompts)) if old[index].text != new[index].text]
        shown = changed[:SHOWN]  # The prompts are in random order, so these are not the best cases.
        rows = [(prompts[index], replies[index]) for index in shown for replies in (old, new)]
        marked = _mark_changes(self._before, after, rows) if rows else []
        return {
            "prompts": len(prompts),
            "changed": len(changed),
            "max_tokens": self._limit,
            "before": _habits(old),
            "after": _habits(new),
            **word_changes([reply.text for reply in old], [reply.text for reply in new], SHOWN),
            "examples": [
                {"prompt": _last_turns(prompts[index]), "before": first, "after": second}
                for index, first, second in zip(shown, marked[::2], marked[1::2], strict=True)
            ],
        }

    def _replies(self, model: Model) -> list[Reply]:
        if model.name not in self._decoded:
            greedy = Decoding(temperature=0, max_tokens=self._limit)
            self._decoded[model.name] = sample_replies(model, self._prompts, greedy, seed=0)
        return self._decoded[model.name]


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


def _habits(replies: Sequence[Reply]) -> dict[str, float]:
    unfinished = float(np.mean([not reply.finished for reply in replies]))
    return {**habits([reply.text for reply in replies]), "unfinished": unfinished}


def _last_turns(prompt: Prompt) -> list[tuple[str, str]]:
    return [
        (role, text if len(text) <= SHOWN_CHARACTERS else "…" + text[-SHOWN_CHARACTERS:])
        for role, text in prompt[-SHOWN_TURNS:]
    ]
