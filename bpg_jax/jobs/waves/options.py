"""The settings of `propose` and `improve`."""

import dataclasses

from bpg_jax.models.options import MOST_TOKENS
from bpg_jax.options import Options, option

_MOST_RATINGS = 100_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Shared(Options):
    max_tokens: int | None = option(
        None,
        "Cut a reply at this length. By default it suits the replies in hand, or is 128.",
        at_least=1,
        at_most=MOST_TOKENS,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ProposeOptions(_Shared):
    count: int = option(100, "Replies to propose.", at_least=1, at_most=_MOST_RATINGS)
    side_by_side: bool = option(False, "Two replies to each prompt, for raters to choose between.")
    seed: int = option(0, "The random seed.", at_least=0, at_most=2**31 - 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImproveOptions(_Shared):
    ratings: int = option(
        300, "The most ratings to ask for and learn from.", at_least=1, at_most=_MOST_RATINGS
    )
    test_ratings: int = option(
        200,
        "The most ratings to ask for in the blind test. 0 gives no verdict.",
        at_least=0,
        at_most=_MOST_RATINGS,
    )
    waves: int | None = option(
        None,
        "The waves to ask in. By default 4, or fewer if each would have under 40 ratings.",
        at_least=1,
        at_most=100,
    )
    against: str | None = option(
        None,
        "The rival in the blind test: the starting model, or that with the rubric and examples in "
        "its prompt. By default the second, for a chat model that has any.",
        choices=("start", "prompted"),
    )

    @property
    def wave_count(self) -> int:
        return min(self.waves or min(max(self.ratings // 40, 1), 4), self.ratings)
