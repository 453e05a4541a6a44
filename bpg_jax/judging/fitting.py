"""From rated replies to a judge."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bpg_jax.data.examples import Examples
from bpg_jax.data.grouping import conversation_ids
from bpg_jax.data.notes import counted
from bpg_jax.data.raters import rater_weights
from bpg_jax.data.records import Record
from bpg_jax.data.table import COMPARISON, Table, table_of
from bpg_jax.errors import UserError
from bpg_jax.inference.readings import Readings
from bpg_jax.judging.criteria import combined_scale, rows_by_criterion
from bpg_jax.judging.description import Describer
from bpg_jax.judging.judge import Judge
from bpg_jax.judging.kernels import Scaling
from bpg_jax.judging.observations import Observations, observations_of
from bpg_jax.judging.recipe import ENCODER_KERNELS, JudgeRecipe
from bpg_jax.judging.regression import Function, Replies, regress
from bpg_jax.judging.rubrics import under_present_rubric
from bpg_jax.judging.summary import Tested, summarise
from bpg_jax.models.encoder import Encoder

# In as many conversations. Fewer could not show even a strong pattern to be more than chance.
FEWEST_RATINGS = 15


def refuse_too_few(records: Sequence[Record], criteria: Mapping[str, float] | None = None) -> None:
    """Refuses, before any reply is read, feedback in which no pattern could be shown."""
    table, conversations = table_of(records), conversation_ids(records)
    for _, rows in rows_by_criterion(table, criteria):
        if (count := _covered(table, rows, conversations)) < FEWEST_RATINGS:
            raise UserError(
                f"The ratings cover {counted(count, 'conversation')}, too few to tell a pattern "
                f"from chance. Rate replies in at least {FEWEST_RATINGS}. With raters who often "
                "disagree, expect to need 100 to 300 ratings."
            )
        _observed(records, table, 1.0 * rows, centre_raters=False, seed=0)


def fit_judge(
    rated: Examples,
    readings: Readings,
    *,
    criteria: Mapping[str, float] | None = None,
    rubric: str = "",
    encoder: Encoder | None = None,
    centre_raters: bool = True,
    weigh_raters: bool = True,
    seed: int = 0,
    recipe: JudgeRecipe = JudgeRecipe(),
) -> Judge:
    """`readings` are the starting model's. `criteria` has the weight of each that counts.

    `rubric` is what raters are told now.
    """
    if encoder:
        recipe = dataclasses.replace(recipe, kernels={**recipe.kernels, **ENCODER_KERNELS})
    records, chance = rated.records, np.random.default_rng(seed)
    table, conversations = table_of(records), conversation_ids(records)
    reliability = rater_weights(records, table) if weigh_raters else np.ones(len(table))
    describer = Describer.of(rated, readings, rubric, encoder)
    described = describer(rated, readings)
    sample = described.take(np.sort(chance.permutation(len(rated))[: recipe.anchors]))
    scaling, places = Scaling.of(sample), chance.permutation(conversations.max() + 1)[conversations]
    replies = Replies(described=described, scaling=scaling, anchors=scaling(sample), places=places)

    functions: list[list[tuple[float, Function]]] = []
    tests, noises = [], []
    settings: dict[str, Any] = {"centre_raters": centre_raters, "seed": seed}
    weighed = rows_by_criterion(table, criteria)
    for _, rows in weighed:
        rows, others = _apart(table, rows, conversations, rubric)
        found = (observations_of(table, reliability * x, len(rated), **settings) for x in others)
        hinting = [regress(replies, x, np.zeros((len(rated), 0)), recipe) for x in found if x]
        # Where no rater seems sound, none can be set aside. The held-out test then speaks.
        trust = reliability * rows if reliability[rows].any() else 1.0 * rows
        observed = _observed(records, table, trust, **settings)
        hints = np.reshape([hint.held_out for hint in hinting], (-1, len(rated))).T
        fit = regress(replies, observed, hints, recipe)
        borrowed = zip(fit.hint_weights, (hint.function for hint in hinting), strict=True)
        functions.append([(1.0, fit.function), *borrowed])
        tests.append(Tested(observed, fit.held_out, table.only(trust > 0)))
        noises.append(fit.noise)

    scale, shares = combined_scale([x for x, _ in weighed], [x.observed.scale for x in tests])
    return Judge(
        describer=describer,
        scaling=scaling,
        anchors=replies.anchors,
        functions=[
            (float(share * weight), function)
            for share, own in zip(shares, functions, strict=True)
            for weight, function in own
        ],
        noise=float(shares**2 @ noises),
        reach=recipe.reach * (1 + recipe.range_replies / len(rated)),
        scale=scale,
        summary=summarise(records, described, conversations, tests, shares, scale, recipe),
    )


def _apart(
    table: Table, rows: np.ndarray, conversations: np.ndarray, rubric: str
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The rows that the judge is to foretell, and groups of rows that only hint at those.

    A model's ratings train a function of their own, and so do those under other rubrics. People's
    under the present rubric then say how much each counts, so that no number of cheap or outdated
    ratings can outvote them. Where they are too few to say that, the rows stay together.
    """
    others = []
    if _covered(table, people := rows & ~table.by_model, conversations) >= FEWEST_RATINGS:
        rows, others = people, [rows & ~people]
    present = under_present_rubric(table, rows, rubric)
    tells = np.diff(table.values[present]).any() or (table.kinds[present] >= COMPARISON).any()
    if tells and _covered(table, present, conversations) >= FEWEST_RATINGS:
        rows, others = present, [*others, rows & ~present]
    return rows, others


def _covered(table: Table, rows: np.ndarray, conversations: np.ndarray) -> int:
    return len(np.unique(conversations[table.replies[rows]]))


def _observed(
    records: Sequence[Record], table: Table, reliability: np.ndarray, **settings: Any
) -> Observations:
    if not (observed := observations_of(table, reliability, len(records), **settings)):
        raise UserError(
            f"The feedback from {records[0].place} on puts no reply above another, so there is no "
            "pattern and no signal to learn from. Check --rating_column, or rate both good and bad "
            "replies."
        )
    return observed
