"""Replies that the bot would not write by itself. RL can only favour what it has seen."""

import functools
import random
from collections.abc import Callable, Sequence

from bpg_jax.data.records import Message, Prompt, Record
from bpg_jax.data.tokens.reasoning import joined
from bpg_jax.data.variants import Varier
from bpg_jax.inference.options import Decoding
from bpg_jax.inference.sampling import sample_replies
from bpg_jax.inference.word_vectors import word_vectors
from bpg_jax.models.policy import Model

# From prompts and a limit in tokens to each one's reply, and whether it was finished.
Writer = Callable[[Sequence[Prompt], int], list[tuple[str, bool]]]

PROPOSED_FOR = 64  # Prompts, at most.
_SHOWN = 5  # Examples in a prompt, at most.
_TEMPERATURE = 0.6
_VARIANTS, _VARIANTS_EACH = 96, 32  # At most: of all the examples, and of one.
_LENDING = 2000  # Prompts whose words the variants may use.


def model_writer(
    model: Model, seed: int, temperature: float = _TEMPERATURE, *, with_reasoning: bool = True
) -> Writer:
    def write(prompts: Sequence[Prompt], limit: int) -> list[tuple[str, bool]]:
        decoding = Decoding(temperature=temperature, max_tokens=limit)
        return [
            (joined(model.tokenizer.message(x.token_ids)) if with_reasoning else x.text, x.finished)
            for x in sample_replies(model, prompts, decoding, seed=seed)
        ]

    return write


def propose(
    write: Writer,
    each: int,
    asked: Sequence[Prompt],
    rubric: str,
    examples: Sequence[Record],
    limit: int,
) -> list[tuple[int, str]]:
    """Finished replies with their prompts' rows, written with the rubric and examples in view."""
    rows = [row for row in range(min(len(asked), PROPOSED_FOR)) for _ in range(each)]
    written = write([hinted(asked[row], rubric, examples) for row in rows], limit)
    pairs = zip(rows, written, strict=True)
    return list(dict.fromkeys((row, text) for row, (text, finished) in pairs if finished))


def variants(
    model: Model,
    examples: Sequence[Record],
    prompts: Sequence[Record],
    replies: Sequence[str],
    seed: int,
) -> list[Record]:
    """Of a few examples, with particulars from `prompts`. Many examples are varied enough."""
    if not 0 < len(examples) <= _VARIANTS:
        return []
    vary = Varier(examples, prompts[:_LENDING], replies, functools.partial(word_vectors, model))
    each, chance = min(_VARIANTS // len(examples), _VARIANTS_EACH), random.Random(seed)
    copies = [vary(example, chance) for _ in range(each) for example in examples]
    return [copy for copy in dict.fromkeys(copies) if copy not in examples]


def hinted(prompt: Prompt, rubric: str, examples: Sequence[Record]) -> Prompt:
    """The rubric joins the system message, and the examples come as earlier turns."""
    tools = prompt[0].tools if prompt else ""
    told = [message.content for message in prompt if message.role == "system"]
    system = "\n\n".join(filter(None, [*told, rubric]))
    turns = [
        message for example in examples[:_SHOWN] for message in (*example.prompt, example.reply)
    ]
    messages = [Message("system", system)] if system else []
    messages += [x._replace(tools="") for x in (*turns, *prompt) if x.role != "system"]
    return tuple(x._replace(tools=tools * (not place)) for place, x in enumerate(messages))
