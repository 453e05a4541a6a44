"""`pretrain`: a model from unrated conversations."""

import dataclasses
from typing import Any

import jax

from bpg_jax.data.columns import Columns
from bpg_jax.data.containers.opening import Data
from bpg_jax.data.notes import counted
from bpg_jax.data.reading import read_replies
from bpg_jax.data.records import Record
from bpg_jax.data.text_audit import TextAudit
from bpg_jax.data.tokens.tokenizer import Tokenizer
from bpg_jax.data.tokens.vocabulary import Vocabulary
from bpg_jax.errors import UserError
from bpg_jax.files import PathLike
from bpg_jax.jobs.guard import guarded_run
from bpg_jax.jobs.inputs import describe_data, describe_limits, usable_examples, warn
from bpg_jax.models.folder import (
    load_model,
    load_vocabulary,
    require_whole,
    save_model,
    with_system,
)
from bpg_jax.models.lstm import LstmPolicy
from bpg_jax.models.policy import Model
from bpg_jax.options import overridden
from bpg_jax.runtime import devices, memory
from bpg_jax.runtime.budget import Budget
from bpg_jax.runtime.options import RunOptions
from bpg_jax.runtime.run_folder import RunFolder, begun_run, reading_run
from bpg_jax.training import loop
from bpg_jax.training.change import Change
from bpg_jax.training.footprint import announce
from bpg_jax.training.likelihood import Likelihood
from bpg_jax.training.options import PretrainOptions

_FINE_TUNING_RATE = 3e-4
_SHAPE = ("hidden_size", "embed_size", "attention")
_LSTM_LIMITS = {"max_prompt_tokens": 96, "max_reply_tokens": 96}


@dataclasses.dataclass(frozen=True)
class Pretrained:
    out: str
    replies: int
    too_long: int
    step: int  # The update whose weights were kept.
    held_out_perplexity: float | None  # None where the data is a single conversation.

    def __str__(self) -> str:
        lines = [f"Trained on {counted(self.replies, 'reply')}, and kept update {self.step:,}."]
        if self.held_out_perplexity:
            lines.append(
                "In conversations set aside, it is as unsure of each token as if it chose among "
                f"{self.held_out_perplexity:.2f} (its perplexity)."
            )
        return "\n".join([*lines, f"The model is in {self.out}."])


@guarded_run
def pretrain(
    data: Data,
    out: PathLike,
    options: PretrainOptions = PretrainOptions(),
    *,
    model: PathLike | None = None,
    tokenizer_from: PathLike | None = None,
    columns: Columns = Columns(),
    run: RunOptions = RunOptions(),
    **flags: Any,
) -> Pretrained:
    """Trains a new LSTM by likelihood, or fine-tunes the trainable layers of `model`.

    `tokenizer_from` gives a new LSTM another's tokenizer, so that it can learn from that one's
    logs. Calling again with the same arguments resumes the run, or returns its result.
    """
    options, columns, run = overridden(flags, options, columns, run)
    devices.connect(run)
    records, usual = read_replies(data, columns), vars(PretrainOptions())
    changes = {name: value for name, value in vars(options).items() if value != usual[name]}
    if model is None:
        if options.lora_rank:
            raise UserError("--lora_rank adapts a Hugging Face model. Name one with --model.")
        options = _with_lstm_limits(options)
        tokenizer = load_vocabulary(tokenizer_from) if tokenizer_from else _learn(records, options)
        start = new_lstm(tokenizer, options)
        rate = 1.0 / max(options.hidden_size, 100)
    else:
        _refuse_reshaping(options, tokenizer_from)
        start = load_model(model, replies=records, begun=begun_run(out), **options.for_training)
        start = with_system(start, columns.system)
        rate = _FINE_TUNING_RATE
    examples = usable_examples(start, records)
    identity = {
        "command": "pretrain",
        "options": {name: value for name, value in changes.items() if name != "shard_weights"},
        "model": start.name,
        "data": describe_data(examples),
        "limits": describe_limits(start),
        "date": start.tokenizer.date,
    }
    folder = RunFolder(out, identity, run.checkpoint_every)
    if (result := folder.finished_result()) is None:
        announce(start, examples, options.batch_size, sampled=0, train_all=model is None)
        warn(TextAudit(examples.records).warnings())
        with folder.working():
            change = Change(start, train_all=model is None)
            course = Likelihood(
                change, examples, options, options.learning_rate or rate, run.cache_gb
            )
            state = loop.run(course, Budget(), folder)
            save_model(change.applied(state.kept), folder.path, parent=model, system=columns.system)
            best = state.best or {}
            result = {
                "replies": len(examples),
                "too_long": len(examples.too_long),
                "step": best["step"],
                "held_out_perplexity": best.get("held_out_perplexity"),
            }
            folder.finish(result)
    else:
        require_whole(out)
    with reading_run(out):
        return Pretrained(out=str(out), **result)


def new_lstm(tokenizer: Tokenizer, options: PretrainOptions) -> Model:
    """A model with random weights."""
    options = _with_lstm_limits(options)
    policy = LstmPolicy(
        vocab_size=tokenizer.vocab_size,
        trainable_layers=options.trainable_layers or 1,
        dtype=options.dtype or "float32",
        **{name: getattr(options, name) for name in (*_SHAPE, *_LSTM_LIMITS)},
    )
    size = memory.size_of(jax.eval_shape(policy.init, jax.random.key(0)))
    memory.require(
        memory.COPIES_IN_TRAINING * size, "Lower --hidden_size, --embed_size or --vocab_size"
    )
    params = jax.jit(policy.init)(jax.random.key(options.seed))
    return Model(policy, params, tokenizer, f"random-{options.seed}")


def _with_lstm_limits(options: PretrainOptions) -> PretrainOptions:
    limits = {name: getattr(options, name) or usual for name, usual in _LSTM_LIMITS.items()}
    return dataclasses.replace(options, **limits)  # type: ignore[arg-type]


def _learn(records: list[Record], options: PretrainOptions) -> Vocabulary:
    # Earlier turns were the last turn, or the reply, of an earlier record.
    texts = (text for r in records for text in (r.last_turn, r.reply.text))
    return Vocabulary.learn(texts, kind=options.tokenizer, size=options.vocab_size)


def _refuse_reshaping(options: PretrainOptions, tokenizer_from: PathLike | None) -> None:
    names, defaults = (*_SHAPE, "tokenizer", "vocab_size"), PretrainOptions()
    given = [name for name in names if getattr(options, name) != getattr(defaults, name)]
    if given or tokenizer_from:
        flag = given[0] if given else "tokenizer_from"
        raise UserError(f"--{flag} shapes a new model, and --model has its own. Leave one out.")
