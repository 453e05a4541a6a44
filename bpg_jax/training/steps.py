"""The compiled steps. Each runs on every device at once and never waits for the host."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from bpg_jax.core.critic import CriticState, constant_values, gtd_step, gtd_values
from bpg_jax.core.returns import importance_ratios
from bpg_jax.inference.scoring import reply_logprobs
from bpg_jax.models.policy import Batch, Features, Params, Policy
from bpg_jax.runtime import devices
from bpg_jax.training.critic import CriticSetup
from bpg_jax.training.objective import Knobs, Objective, Signals, batch_loss, tempered
from bpg_jax.training.optimiser import Rates, make_optimiser, merge, roles_of


class Plan(NamedTuple):
    """What is compiled in."""

    policy: Policy
    objective: Objective
    train_all: bool


class Fixed(NamedTuple):
    """What no step changes."""

    frozen: Params
    start: Params | None  # The trainable parameters' first values, where a penalty pulls to them.
    knobs: Knobs
    critic: CriticSetup | None


class Totals(NamedTuple):
    """Running sums for the metrics. They stay on the device until an epoch ends."""

    loss: Array
    tokens: Array
    ratios: Array  # Before clipping.
    clipped: Array
    ratio_max: Array

    def plus(self, other: "Totals") -> "Totals":
        summed = jax.tree.map(jnp.add, self, other)
        return summed._replace(ratio_max=jnp.maximum(self.ratio_max, other.ratio_max))


class Learner(NamedTuple):
    trainable: Params
    optimiser: optax.OptState
    critic: CriticState | None
    totals: Totals


class Feed(NamedTuple):
    batch: Batch
    features: Features | None  # None where they are not cached.
    signals: Signals


@functools.partial(jax.jit, static_argnums=0, donate_argnums=(1, 2))
def accumulate(
    plan: Plan, learner: Learner, pending: Params | None, fixed: Fixed, feed: Feed
) -> tuple[Learner, Params]:
    """Adds one batch's gradient to `pending`. The critic learns at once."""
    step = devices.on_each_shard(functools.partial(_gradients, plan))
    gradients, critic, totals = step((learner, fixed), feed)
    if pending is not None:
        gradients = jax.tree.map(jnp.add, gradients, pending)
    return learner._replace(critic=critic, totals=learner.totals.plus(totals)), gradients


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def update(
    plan: Plan, learner: Learner, pending: Params | None, fixed: Fixed, feed: Feed, rates: Rates
) -> Learner:
    """One more batch, then a step of the optimiser."""
    learner, gradients = accumulate(plan, learner, pending, fixed, feed)
    roles = roles_of(plan.policy, merge(learner.trainable, fixed.frozen), train_all=plan.train_all)
    optimiser = make_optimiser(roles, rates, fixed.start)
    changes, state = optimiser.update(gradients, learner.optimiser, learner.trainable)
    return learner._replace(
        trainable=optax.apply_updates(learner.trainable, changes), optimiser=state
    )


@functools.partial(jax.jit, static_argnums=0)
def update_critic(plan: Plan, learner: Learner, fixed: Fixed, feed: Feed) -> CriticState:
    """A step of the critic alone, toward the value of the starting policy."""

    def one(replicated: tuple[Learner, Fixed], feed: Feed) -> CriticState | None:
        learner, fixed = replicated
        features = _features(plan, merge(learner.trainable, fixed.frozen), feed)
        ratios = _ratios(feed, feed.batch.replies.pad(feed.signals.start))
        return _critic_step(plan, learner, fixed, feed, features, ratios)

    return devices.on_each_shard(one)((learner, fixed), feed)


@functools.partial(jax.jit, static_argnums=0)
def predict(plan: Plan, learner: Learner, fixed: Fixed, feed: Feed) -> tuple[Array, Array]:
    """Each token's log-prob and value, [S, N] each."""

    def one(replicated: tuple[Learner, Fixed], feed: Feed) -> tuple[Array, Array]:
        learner, fixed = replicated
        params = merge(learner.trainable, fixed.frozen)
        features = _features(plan, params, feed)
        logprobs = reply_logprobs(
            plan.policy, params, features, feed.batch, feed.signals.temperatures
        )
        return devices.gather((logprobs, _values(plan, learner, fixed, feed, features)))

    return devices.on_each_shard(one)((learner, fixed), feed)


def _gradients(plan: Plan, replicated: tuple[Learner, Fixed], feed: Feed) -> tuple[Any, ...]:
    learner, fixed = replicated
    replies, signals = feed.batch.replies, feed.signals

    def loss_of(trainable: Params) -> tuple[Array, tuple[Features, Array]]:
        params = merge(trainable, fixed.frozen)
        features = _features(plan, params, feed)
        flat = reply_logprobs(plan.policy, params, features, feed.batch, signals.temperatures)
        values = _values(plan, learner, fixed, feed, features)
        logprobs, behaviour, values = map(replies.pad, (flat, signals.behaviour, values))
        loss = batch_loss(
            plan.objective, fixed.knobs, signals, logprobs, behaviour, values, replies.mask
        )
        return loss, (features, logprobs)

    (loss, (features, logprobs)), gradients = jax.value_and_grad(loss_of, has_aux=True)(
        learner.trainable
    )
    ratios = _ratios(feed, logprobs)
    clipped = ratios > fixed.knobs.clip * 1.01  # By more than rounding.
    sums = (loss, _rated(feed).sum(dtype=float), ratios.sum(), clipped.sum(dtype=float))
    gradients, sums = jax.lax.psum((gradients, sums), devices.AXIS)
    totals = Totals._make([*sums, jax.lax.pmax(ratios.max(), devices.AXIS)])
    return gradients, _critic_step(plan, learner, fixed, feed, features, ratios), totals


def _features(plan: Plan, params: Params, feed: Feed) -> Features:
    return plan.policy.trunk(params, feed.batch) if feed.features is None else feed.features


def _rated(feed: Feed) -> Array:
    return feed.batch.replies.mask & (feed.signals.rated_weights > 0)[:, None]


def _ratios(feed: Feed, logprobs: Array) -> Array:
    """Before clipping, apart from a bound that keeps their sums finite."""
    behaviour = feed.batch.replies.pad(feed.signals.behaviour)
    behaviour = tempered(logprobs, behaviour, feed.signals.ratio_powers)
    one = functools.partial(importance_ratios, clip=1e6)
    return jax.vmap(one)(logprobs, behaviour, _rated(feed))


def _values(plan: Plan, learner: Learner, fixed: Fixed, feed: Feed, features: Features) -> Array:
    used = feed.batch.replies.used
    if learner.critic is None or fixed.critic is None:
        return constant_values(fixed.knobs.mean_reward, used)
    phi = fixed.critic.features(plan.policy.critic_features(features.reply))
    return gtd_values(learner.critic.xi, phi, used)


def _critic_step(
    plan: Plan, learner: Learner, fixed: Fixed, feed: Feed, features: Features, ratios: Array
) -> CriticState | None:
    if learner.critic is None or fixed.critic is None:
        return None
    phi = fixed.critic.features(plan.policy.critic_features(features.reply))
    return gtd_step(
        learner.critic,
        feed.batch.replies.pad(phi),
        feed.signals.rewards,
        jnp.minimum(ratios, fixed.knobs.clip),
        _rated(feed),
        lam=fixed.knobs.lam,
        trace=plan.objective.trace,
        alpha=fixed.critic.alpha,
        beta=fixed.critic.beta,
        axis_name=devices.AXIS,
    )
