"""The one loss, and the compiled steps. Each runs on every device and never waits for the host."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from bpg_jax.core.critic import CriticState, constant_values, gtd_step, gtd_values
from bpg_jax.core.losses import policy_loss
from bpg_jax.core.returns import importance_ratios
from bpg_jax.inference.scoring import reply_logprobs
from bpg_jax.models.policy import Batch, Features, Params, Policy
from bpg_jax.runtime import devices
from bpg_jax.training.advantages import ADVANTAGES, Rewarded, Settings
from bpg_jax.training.change import merge, roles_of
from bpg_jax.training.critic import CriticSetup
from bpg_jax.training.optimiser import Rates, make_optimiser


class Method(NamedTuple):
    advantages: str | None = None  # A key of `ADVANTAGES`, or None where no reply has a reward.
    trace: str = "truncated"
    divide_by_length: bool = False


class Program(NamedTuple):
    """What is compiled in."""

    policy: Policy
    method: Method
    train_all: bool


class Constants(NamedTuple):
    """What no step changes."""

    frozen: Params
    origin: Params | None  # The trainable parameters' first values, where a penalty pulls to them.
    settings: Settings
    critic: CriticSetup | None


class Totals(NamedTuple):
    """Running sums for the metrics. They stay on the device until those are wanted."""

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


class Targets(NamedTuple):
    """What a batch's entries say besides their tokens. All but `behaviour`, [N], are [B]."""

    behaviour: Array
    rewarded: Array
    rewards: Array
    imitation: Array
    keeping: Array
    powers: Array
    temperatures: Array
    weights: Array


class Minibatch(NamedTuple):
    batch: Batch
    features: Features | None  # None where they are not cached.
    targets: Targets


def batch_loss(method: Method, settings: Settings, targets: Targets, replies: Rewarded) -> Array:
    """The weighted sum over the rows of `replies`, on the scale of one token."""
    lost = -jnp.expm1(jnp.minimum(replies.logprobs - replies.behaviour, 0))  # max(1 - π / q, 0)
    advantages = (targets.imitation[:, None] + targets.keeping[:, None] * lost) * replies.mask
    if method.advantages:
        make = ADVANTAGES[method.advantages]
        earned = jax.vmap(lambda reply: make(reply, settings, method.trace))(replies)
        if method.divide_by_length:
            earned *= settings.mean_length / jnp.maximum(replies.mask.sum(1, keepdims=True), 1)
        advantages += jnp.where(targets.rewarded[:, None] > 0, earned, 0)
    losses = jax.vmap(policy_loss)(replies.logprobs, advantages, replies.mask)
    return (targets.weights * losses).sum() / settings.mean_length


@functools.partial(jax.jit, static_argnums=0, donate_argnums=(1, 2))
def accumulate(
    program: Program,
    learner: Learner,
    pending: Params | None,
    constants: Constants,
    data: Minibatch,
) -> tuple[Learner, Params]:
    """Adds one batch's gradient to `pending`. The critic learns at once."""
    step = devices.on_each_shard(functools.partial(_gradients, program))
    gradients, critic, totals = step((learner, constants), data)
    if pending is not None:
        gradients = jax.tree.map(jnp.add, gradients, pending)
    return learner._replace(critic=critic, totals=learner.totals.plus(totals)), gradients


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def update(
    program: Program,
    learner: Learner,
    pending: Params | None,
    constants: Constants,
    data: Minibatch,
    rates: Rates,
) -> Learner:
    """One more batch, then a move of the optimiser."""
    learner, gradients = accumulate(program, learner, pending, constants, data)
    params = merge(learner.trainable, constants.frozen)
    roles = roles_of(program.policy, params, train_all=program.train_all)
    optimiser = make_optimiser(roles, rates, constants.origin)
    changes, state = optimiser.update(gradients, learner.optimiser, learner.trainable)
    trainable = optax.apply_updates(learner.trainable, changes)
    return learner._replace(trainable=trainable, optimiser=state)


@functools.partial(jax.jit, static_argnums=0)
def predict(
    program: Program, learner: Learner, constants: Constants, data: Minibatch
) -> tuple[Array, Array]:
    """Each token's log-prob and value, [S, B, T] each."""

    def one(replicated: tuple[Learner, Constants], data: Minibatch) -> tuple[Array, Array]:
        replies, _ = _forward(program, *replicated, data)
        return devices.gather((replies.logprobs, replies.values))

    return devices.on_each_shard(one)((learner, constants), data)


def _forward(
    program: Program, learner: Learner, constants: Constants, data: Minibatch
) -> tuple[Rewarded, Array | None]:
    """The batch as padded rows, and the features [B, T, C] that a learned critic saw."""
    policy, params = program.policy, merge(learner.trainable, constants.frozen)
    rows, targets = data.batch.replies, data.targets
    features = data.features or policy.trunk(params, data.batch, learning=program.train_all)
    logprobs = rows.pad(reply_logprobs(policy, params, features, data.batch, targets.temperatures))
    # Under this q, each row's ratios are (π / q) ** power.
    powers = targets.powers[:, None]
    behaviour = powers * rows.pad(targets.behaviour) + (1 - powers) * logprobs
    phi, values = None, constant_values(constants.settings.mean_reward, rows.mask)
    if learner.critic and constants.critic:
        phi = rows.pad(constants.critic.features(policy.critic_features(features.reply)))
        values = gtd_values(learner.critic.xi, phi, rows.mask)
    return Rewarded(logprobs, behaviour, targets.rewards, values, rows.mask), phi


def _gradients(
    program: Program, replicated: tuple[Learner, Constants], data: Minibatch
) -> tuple[Any, ...]:
    learner, constants = replicated
    settings, critic = constants.settings, learner.critic

    def loss_of(trainable: Params) -> tuple[Array, tuple[Rewarded, Any]]:
        replies, phi = _forward(program, learner._replace(trainable=trainable), constants, data)
        return batch_loss(program.method, settings, data.targets, replies), (replies, phi)

    (loss, (replies, phi)), gradients = jax.value_and_grad(loss_of, has_aux=True)(learner.trainable)
    mask = replies.mask & (data.targets.rewarded > 0)[:, None]
    unclipped = functools.partial(importance_ratios, clip=1e6)  # Which keeps their sum finite.
    ratios = jax.vmap(unclipped)(replies.logprobs, replies.behaviour, mask)
    clipped = ratios > settings.clip * 1.01  # By more than rounding.
    sums = (loss, mask.sum(dtype=float), ratios.sum(), clipped.sum(dtype=float))
    gradients, sums = jax.lax.psum((gradients, sums), devices.AXIS)
    if critic and constants.critic:
        critic = gtd_step(
            critic,
            phi,
            settings.for_critic(replies.reward),
            jnp.minimum(ratios, settings.clip),
            mask,
            lam=settings.lam,
            trace=program.method.trace,
            alpha=constants.critic.alpha,
            beta=constants.critic.beta,
            axis_name=devices.AXIS,
        )
    return gradients, critic, Totals._make([*sums, jax.lax.pmax(ratios.max(), devices.AXIS)])
