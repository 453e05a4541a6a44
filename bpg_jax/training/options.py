"""The settings of `pretrain` and `train`."""

import dataclasses
from typing import Any

from bpg_jax.models.options import Loading
from bpg_jax.options import option

METHODS = ("bpg", "bpg_nis", "opg", "filtered", "rwr", "topr")
WITHOUT_RATIOS = ("bpg_nis", "opg")


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Shared(Loading):
    trainable_layers: int | None = option(
        None,
        "How many of a Hugging Face model's top layers to train. By default 2, or all for a large "
        "model's adapters on an accelerator.",
        at_least=1,
    )
    lora_rank: int | None = option(
        None,
        "Train small adapters of this rank in those layers, and store only them; 0 trains whole "
        "layers. `train` gives a large model 16.",
        at_least=0,
        at_most=1024,
    )
    seed: int = option(0, "The random seed.", at_least=0, at_most=2**31 - 1)

    @property
    def for_training(self) -> dict[str, Any]:
        """For `load_model`."""
        return self.keywords | {
            "trainable_layers": self.trainable_layers,
            "lora_rank": self.lora_rank,
        }


@dataclasses.dataclass(frozen=True, kw_only=True)
class PretrainOptions(_Shared):
    steps: int = option(2000, "Updates to make.", at_least=1, at_most=10_000_000)
    batch_size: int = option(64, "Replies in a batch, at most.", at_least=1, at_most=65_536)
    accumulate: int = option(1, "Batches in an update.", at_least=1, at_most=10_000)
    learning_rate: float | None = option(
        None,
        "The peak step size. By default it suits the model's width, or is 3e-4 with --model.",
        above=0,
    )
    hidden_size: int = option(128, "The width of each LSTM layer.", at_least=1, at_most=8192)
    embed_size: int = option(128, "The width of the embeddings.", at_least=1, at_most=8192)
    attention: bool = option(True, "Let the decoder attend to the prompt.")
    tokenizer: str = option("bpe", "The kind of tokenizer to learn.", choices=("bpe", "word"))
    vocab_size: int = option(
        2000, "The most tokens that the tokenizer may have.", at_least=8, at_most=1_000_000
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainOptions(_Shared):
    minutes: float | None = option(
        None, "The computing time to spend. By default it suits the hardware.", above=0
    )
    rounds: int | None = option(
        None,
        "The most steps of RL, in place of a time. 0 learns from the rated replies alone, with "
        "no judge.",
        at_least=0,
    )
    learning_rate: float = option(3e-4, "The step size of the weights.", above=0)
    penalty: float | None = option(None, "Scales the pull toward the starting model.", at_least=0)
    epochs: int | None = option(
        None,
        "Passes over the best replies in hand; with no judge, over the rated ones.",
        at_least=1,
    )
    step_prompts: int | None = option(
        None, "Prompts in a step of RL. By default it suits the hardware.", at_least=1, at_most=4096
    )
    passes: int | None = option(
        None,
        "Over each step's replies. By default 2, or 1 where over two layers are trained.",
        at_least=1,
        at_most=100,
    )
    batch_size: int | None = option(
        None, "About how many replies a batch holds.", at_least=1, at_most=65_536
    )
    accumulate: int = option(
        1, "Batches in an update; 0 makes one update of a whole step or epoch.", at_least=0
    )
    ml_weight: float = option(0.1, "How much imitating --ml_data counts.", at_least=0)
    keep_weight: float = option(
        2.0, "How firmly a chat model keeps its replies outside the task; 0 frees them.", at_least=0
    )
    train_all: bool = option(False, "Train the whole model, not only its top.")
    centre_raters: bool | None = option(None, "Allow for each named rater's leniency.")
    weigh_raters: bool | None = option(
        None, "Give no weight to a rater who is reversed, constant or random."
    )
    encoder: str | None = option(
        None,
        "A sentence encoder through which the judge reads too: a folder, or a Hugging Face name.",
    )

    method: str = option(
        "bpg", "The usual method, or a simpler one to compare it with.", choices=METHODS
    )
    preset: str = option(
        "default",
        "`paper` is the published method with no safeguards. It often does harm.",
        choices=("default", "paper"),
    )
    critic: str | None = option(
        None,
        "What a reward is measured against: other replies to its prompt, the mean, or a forecast.",
        choices=("group", "constant", "gtd"),
    )
    clip: float | None = option(
        None, "The most that a token counts for, once the bot favours it more than it did.", above=0
    )
    trace: str | None = option(
        None,
        "How a reward is passed back to earlier tokens. `truncated` keeps it bounded.",
        choices=("paper", "truncated"),
    )
    lam: float | None = option(
        None, "How far back in a reply its reward reaches: 1 is all the way.", at_least=0, at_most=1
    )
    divide_by_length: bool | None = option(
        None, "Divide each reply's loss by its length, as --preset=paper does."
    )
    bias_learning_rate: float | None = option(
        None, "The step size for favouring single words, and for sharpening.", at_least=0
    )
    folds: int | None = option(
        None,
        "With no judge: one conversation in this many is held out. 1 tests nothing.",
        at_least=1,
    )
    centre_prompts: bool | None = option(
        None, "With no judge: set a reply against the other rated replies to its prompt."
    )
    ratio_power: float | None = option(
        None,
        "With no judge and no log-probs: how fully, at first, to allow for the bot having changed.",
        at_least=0,
        at_most=1,
    )
    anchor: float | None = option(
        None, "With no judge and no log-probs: how much, at first, to imitate the log.", at_least=0
    )
