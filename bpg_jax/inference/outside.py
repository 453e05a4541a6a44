"""Everyday requests that lie outside a team's task, and how a chat model begins to answer them.

No rating says anything of these, so training should leave them be. Left to itself it does not: a
bot that learns to greet diners in one way soon meets every question with that greeting.
"""

import importlib.resources
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bpg_jax.data.batching import Packer
from bpg_jax.data.examples import Examples
from bpg_jax.data.records import Message, Prompt, Record
from bpg_jax.data.tokens.chat_tokenizer import ChatTokenizer
from bpg_jax.data.tokens.tokenizer import opened_with
from bpg_jax.inference.features import Trunk, read_trunks
from bpg_jax.inference.options import Decoding
from bpg_jax.inference.readings import read
from bpg_jax.inference.sampling import sample_from_ids
from bpg_jax.inference.scoring import encode_for
from bpg_jax.models.policy import Model
from bpg_jax.terminal import log

_OPENING = 12  # Tokens. A reply that begins in its old manner mostly goes on in it.
_COMPARED = 64  # Of each kind of the team's prompts, at most.
_STRAYS = 0.02  # The share of those that may look as everyday as a request that is outside.
_BATCH = 32


class Opening(NamedTuple):
    """The first tokens of a model's likeliest reply."""

    prompt: np.ndarray
    reply: np.ndarray
    trunk: Trunk
    logprobs: np.ndarray  # At temperature 1.


def everyday() -> list[str]:
    path = importlib.resources.files("bpg_jax.data") / "everyday.txt"
    return path.read_text(encoding="utf-8").splitlines()


def outside_requests(
    reader: Model, practised: Sequence[Record], rated: Examples, examples: Examples
) -> list[Record]:
    """Three in four have the system message and tools of one of the prompts that are `practised`.

    There are none where the team's prompts or `examples` are everyday ones, as they are if it wants
    one manner throughout, or wants the bot to turn down what is off its subject.
    """
    texts, prompts = everyday(), [*_some(practised), *_some(rated.records)]
    if not prompts or not isinstance(reader.tokenizer, ChatTokenizer):
        return []
    sets = [(Message("user", text),) for text in texts], prompts, _some(examples.records)
    rows = np.flatnonzero(are_outside(*(_states(reader, each) for each in sets)))
    if len(rows):
        log.info(f"It keeps its replies to {len(rows)} everyday requests (--keep_weight).")
    else:
        log.info("Your prompts or examples include everyday requests, so any reply may change.")
    settings = (practised[n % len(practised)].prompt if n % 4 else () for n in range(len(rows)))
    return [_asked_in(setting, texts[row]) for setting, row in zip(settings, rows, strict=True)]


def are_outside(requests: np.ndarray, own: np.ndarray, examples: np.ndarray) -> np.ndarray:
    """Which `requests` lie beyond nearly all of `own`, along the line between the two sets' means.

    None does if most do not, or if one of the `examples` is as everyday as a quarter of them.
    """
    scale = np.concatenate([requests, own]).std(axis=0) + 1e-6

    def distances(rows: np.ndarray, members: np.ndarray) -> np.ndarray:
        return np.square((rows - members.mean(axis=0)) / scale).sum(axis=1)

    def from_the_rest(members: np.ndarray) -> np.ndarray:
        """With each row in its own set's mean, two sets of one kind would seem to lie apart."""
        return distances(members, members) * (len(members) / max(len(members) - 1, 1)) ** 2

    scores = distances(requests, own) - from_the_rest(requests)
    is_beyond = scores > np.quantile(from_the_rest(own) - distances(own, requests), 1 - _STRAYS)
    shown = distances(examples, own) - distances(examples, requests) if len(examples) else -np.inf
    is_shown = np.max(shown) > np.quantile(scores, 0.25)
    return is_beyond & (is_beyond.mean() > 0.5 and not is_shown)


def openings(model: Model, requests: Sequence[Record], max_tokens: int) -> list[Opening]:
    if not requests:
        return []
    prompts = encode_for(model, requests).prompts
    greedy = Decoding(temperature=0, max_tokens=min(_OPENING, max_tokens))
    drawn = sample_from_ids(model, prompts, greedy, seed=0, keep_trunk=True)
    replies = [np.array(reply.token_ids, np.int32) for reply in drawn]
    trunks = [reply.trunk for reply in drawn if reply.trunk]
    logprobs = read_trunks(model, Packer(prompts, replies, _BATCH), trunks).logprobs
    return [Opening(*row) for row in zip(prompts, replies, trunks, logprobs, strict=True)]


def _some(records: Sequence[Record]) -> list[Prompt]:
    """Distinct prompts from all through the records, with no system message to set them apart."""
    bare = (tuple(x._replace(tools="") for x in r.prompt if x.role != "system") for r in records)
    distinct = list(dict.fromkeys(filter(None, bare)))
    return distinct[:: len(distinct) // _COMPARED or 1][:_COMPARED]


def _states(model: Model, prompts: Sequence[Prompt]) -> np.ndarray:
    """What the model makes of each prompt, as it is about to reply."""
    if not prompts:
        return np.zeros((0, 0))
    return read(model, encode_for(model, [Record(prompt=x) for x in prompts])).states[:, 0]


def _asked_in(setting: Prompt, request: str) -> Record:
    """A conversation that opens with the request, under that prompt's system message and tools."""
    first = setting[0] if setting else Message("user", "")
    system = first.content if first.role == "system" else None
    return Record(prompt=opened_with(system, (Message("user", request, tools=first.tools),)))
