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
from bpg_jax.training.change import merge, roles_of
from bpg_jax.training.critic import CriticSetup
from bpg_jax.training.losses import LossSettings, Objective, Targets, batch_loss, tempered
from bpg_jax.training.optimiser import Rates, make_optimiser


class Program(NamedTuple):
    """What is compiled in."""

    policy: Policy
    objective: Objective
    train_all: bool


class Constants(NamedTuple):
    """What no step changes."""

    frozen: Params
    start: Params | None  # The trainable parameters' first values, where a penalty pulls to them.
    settings: LossSettings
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

    def metrics(self, updates: int) -> dict[str, float]:
        return {
            "loss": float(self.loss) / updates,
            "ratio_mean": float(self.ratios / self.tokens),
            "ratio_max": float(self.ratio_max),
            "clipped_fraction": float(self.clipped / self.tokens),
        }


class Learner(NamedTuple):
    trainable: Params
    optimiser: optax.OptState
    critic: CriticState | None
    totals: Totals


class Minibatch(NamedTuple):
    batch: Batch
    features: Features | None  # None where they are not cached.
    targets: Targets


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
    """One more batch, then a step of the optimiser."""
    learner, gradients = accumulate(program, learner, pending, constants, data)
    roles = roles_of(
        program.policy, merge(learner.trainable, constants.frozen), train_all=program.train_all
    )
    optimiser = make_optimiser(roles, rates, constants.start)
    changes, state = optimiser.update(gradients, learner.optimiser, learner.trainable)
    return learner._replace(
        trainable=optax.apply_updates(learner.trainable, changes), optimiser=state
    )


@functools.partial(jax.jit, static_argnums=0)
def update_critic(
    program: Program, learner: Learner, constants: Constants, data: Minibatch
) -> CriticState:
    """A step of the critic alone, toward the value of the starting policy."""

    def one(replicated: tuple[Learner, Constants], data: Minibatch) -> CriticState | None:
        learner, constants = replicated
        features = _features(program, merge(learner.trainable, constants.frozen), data)
        ratios = _ratios(data, data.batch.replies.pad(data.targets.start))
        return _critic_step(program, learner, constants, data, features, ratios)

    return devices.on_each_shard(one)((learner, constants), data)


@functools.partial(jax.jit, static_argnums=0)
def predict(
    program: Program, learner: Learner, constants: Constants, data: Minibatch
) -> tuple[Array, Array]:
    """Each token's log-prob and value, [S, N] each."""

    def one(replicated: tuple[Learner, Constants], data: Minibatch) -> tuple[Array, Array]:
        learner, constants = replicated
        params = merge(learner.trainable, constants.frozen)
        features = _features(program, params, data)
        logprobs = reply_logprobs(
            program.policy, params, features, data.batch, data.targets.temperatures
        )
        return devices.gather((logprobs, _values(program, learner, constants, data, features)))

    return devices.on_each_shard(one)((learner, constants), data)


def _gradients(
    program: Program, replicated: tuple[Learner, Constants], data: Minibatch
) -> tuple[Any, ...]:
    learner, constants = replicated
    replies, targets = data.batch.replies, data.targets

    def loss_of(trainable: Params) -> tuple[Array, tuple[Features, Array]]:
        params = merge(trainable, constants.frozen)
        features = _features(program, params, data)
        flat = reply_logprobs(program.policy, params, features, data.batch, targets.temperatures)
        values = _values(program, learner, constants, data, features)
        logprobs, behaviour, values = map(replies.pad, (flat, targets.behaviour, values))
        loss = batch_loss(
            program.objective,
            constants.settings,
            targets,
            logprobs,
            behaviour,
            values,
            replies.mask,
        )
        return loss, (features, logprobs)

    (loss, (features, logprobs)), gradients = jax.value_and_grad(loss_of, has_aux=True)(
        learner.trainable
    )
    ratios = _ratios(data, logprobs)
    clipped = ratios > constants.settings.clip * 1.01  # By more than rounding.
    sums = (loss, _rated(data).sum(dtype=float), ratios.sum(), clipped.sum(dtype=float))
    gradients, sums = jax.lax.psum((gradients, sums), devices.AXIS)
    totals = Totals._make([*sums, jax.lax.pmax(ratios.max(), devices.AXIS)])
    return gradients, _critic_step(program, learner, constants, data, features, ratios), totals


def _features(program: Program, params: Params, data: Minibatch) -> Features:
    if data.features is not None:
        return data.features
    return program.policy.trunk(params, data.batch, learning=program.train_all)


def _rated(data: Minibatch) -> Array:
    return data.batch.replies.mask & (data.targets.rated_weights > 0)[:, None]


def _ratios(data: Minibatch, logprobs: Array) -> Array:
    """Before clipping, apart from a bound that keeps their sums finite."""
    behaviour = data.batch.replies.pad(data.targets.behaviour)
    behaviour = tempered(logprobs, behaviour, data.targets.ratio_powers)
    one = functools.partial(importance_ratios, clip=1e6)
    return jax.vmap(one)(logprobs, behaviour, _rated(data))


def _values(
    program: Program, learner: Learner, constants: Constants, data: Minibatch, features: Features
) -> Array:
    used = data.batch.replies.used
    if learner.critic is None or constants.critic is None:
        return constant_values(constants.settings.mean_reward, used)
    phi = constants.critic.features(program.policy.critic_features(features.reply))
    return gtd_values(learner.critic.xi, phi, used)


def _critic_step(
    program: Program,
    learner: Learner,
    constants: Constants,
    data: Minibatch,
    features: Features,
    ratios: Array,
) -> CriticState | None:
    if learner.critic is None or constants.critic is None:
        return None
    phi = constants.critic.features(program.policy.critic_features(features.reply))
    return gtd_step(
        learner.critic,
        data.batch.replies.pad(phi),
        data.targets.rewards,
        jnp.minimum(ratios, constants.settings.clip),
        _rated(data),
        lam=constants.settings.lam,
        trace=program.objective.trace,
        alpha=constants.critic.alpha,
        beta=constants.critic.beta,
        axis_name=devices.AXIS,
    )
