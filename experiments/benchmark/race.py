"""The two sides of the benchmark, and their timing."""

import dataclasses
import platform
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch

from bpg_jax.core.products import product
from bpg_jax.data.batching import Packer
from bpg_jax.data.examples import Examples
from bpg_jax.inference.features import trunks_of
from bpg_jax.inference.options import Decoding
from bpg_jax.inference.sampling import sample_from_ids
from bpg_jax.models.policy import Model
from bpg_jax.training import steps
from bpg_jax.training.advantages import Settings
from bpg_jax.training.change import Change
from bpg_jax.training.optimiser import Rates
from bpg_jax.training.pool import Update, entries_of
from bpg_jax.training.trainer import Trainer, minibatch
from experiments.benchmark import torch_peer, workload
from experiments.benchmark.torch_peer import Peer, Stepper, padded

BATCH = 64
SETTINGS = Settings(mean_reward=0.5, reward_deviation=0.4, mean_length=16.0, lam=0.9)
BPG_RATES = Rates(1e-5, 1e-5, 1e-5, 0.01, 0.01, 0.01)
ML_RATES = Rates(1e-5, 1e-5, 1e-5, max_norm=1.0)
TOLERANCE = 1e-3

Work = Callable[[], float]  # Does something, and returns how many units of it were done.


class Training:
    """One kind of update, set up alike on both sides."""

    def __init__(self, model: Model, examples: Examples, *, bpg: bool) -> None:
        self.model, self.examples, self.bpg = model, examples, bpg
        self.rates = BPG_RATES if bpg else ML_RATES
        tokens, chance = Packer(examples.prompts, examples.replies, BATCH), np.random.default_rng(1)
        self.tokens, self.rewards = tokens, chance.random(len(tokens)).astype(np.float32)
        noise = chance.normal(0, 0.3, len(tokens.replies.ids)) - np.log(model.tokenizer.vocab_size)
        self.behaviour = tokens.replies.split(noise.astype(np.float32))
        self.entries = entries_of(model, tokens, 8 * bpg, imitation=not bpg)
        centred = (self.rewards - SETTINGS.mean_reward) / SETTINGS.reward_deviation
        for row, entry in enumerate(self.entries if bpg else ()):
            self.entries[row] = dataclasses.replace(
                entry, behaviour=self.behaviour[row], reward=centred[row]
            )
        method = steps.Method("returns" if bpg else None, divide_by_length=True)
        self.trainer = Trainer(Change(model, train_all=not bpg), method, SETTINGS, penalised=bpg)
        self.batches = tokens.in_order()[: None if bpg else 2]

    def ours(self) -> Work:
        learners = [self.trainer.new_learner()]

        def work() -> float:
            for rows in self.batches:
                update = Update(
                    [[self.entries[row] for row in rows]], self.tokens.room, self.rates, 1 / BATCH
                )
                learners[0] = self.trainer.update(learners[0], update)
            jax.block_until_ready(learners)
            return 1 if self.bpg else len(self.batches)

        return work

    def theirs(self, *, packed: bool, cached: bool = False) -> Work:
        peer = Peer(jax.device_get(self.model.params), packed=packed)
        stepper = Stepper(peer, self.rates, train_all=not self.bpg)
        cache: dict[int, torch.Tensor] = {}
        for rows in self.batches if cached else ():
            features = self._trunk(peer, rows).unbind()
            cache |= {
                r: x[: len(self.examples.replies[r])] for r, x in zip(rows, features, strict=True)
            }

        def work() -> float:
            for rows in self.batches:
                if cached:
                    features = torch.nn.utils.rnn.pad_sequence([cache[row] for row in rows], True)
                else:
                    features = self._trunk(peer, rows)
                stepper.step(self._loss(peer, features, rows))
            torch_peer.wait()
            return 1 if self.bpg else len(self.batches)

        return work

    def disagreement(self) -> float:
        """The largest relative gap in the loss or a gradient, between us and either peer."""
        trainer, rows = self.trainer, self.batches[0]
        data, _ = minibatch([self.entries[row] for row in rows], self.tokens.room, 1 / BATCH)
        learner, ours = steps.accumulate(
            trainer.program, trainer.new_learner(), None, trainer.constants, data
        )
        gaps = []
        for packed in (False, True):
            peer = Peer(jax.device_get(self.model.params), packed=packed)
            loss = self._loss(peer, self._trunk(peer, rows), rows)
            loss.backward()
            pairs = [(learner.totals.loss, loss.detach())]
            pairs += [(ours["output"][name], param.grad) for name, param in peer.output.items()]
            for name in ["decoder_top"] + ["decoder_lower", "encoder_top", "encoder_lower"] * (
                not self.bpg
            ):
                pairs.append((ours[name]["kernel"].T, getattr(peer, name).weight_hh_l0.grad))
                pairs.append((ours[name]["bias"], getattr(peer, name).bias_ih_l0.grad))
            if not self.bpg:
                pairs.append((ours["embed"]["embedding"], peer.embedding.grad))
            gaps += [np.linalg.norm(a - b.cpu().numpy()) / np.linalg.norm(a) for a, b in pairs]
        return float(np.max(gaps))

    def _trunk(self, peer: Peer, rows: np.ndarray) -> torch.Tensor:
        batch = self.examples.take(rows)
        with torch.set_grad_enabled(not self.bpg):
            return peer.trunk(padded(batch.prompts), padded(batch.replies))

    def _loss(self, peer: Peer, features: torch.Tensor, rows: np.ndarray) -> torch.Tensor:
        replies = padded(self.examples.take(rows).replies)
        logprobs = peer.logprobs(features, replies)
        if not self.bpg:
            return -logprobs.sum() / SETTINGS.mean_length / BATCH
        behaviour, rewards = (
            torch.as_tensor(x, device=torch_peer.DEVICE)
            for x in (np.concatenate([self.behaviour[row] for row in rows]), self.rewards[rows])
        )
        return torch_peer.bpg_loss(logprobs, behaviour, rewards, replies.mask, SETTINGS) / BATCH


def sampling(model: Model, prompts: list[np.ndarray]) -> dict[str, Work]:
    """The unit is a thousand tokens, since the two sides draw different replies."""
    seeds, limit = iter(range(10**6)), model.policy.max_reply_tokens

    def ours() -> float:
        replies = sample_from_ids(model, prompts, Decoding(), seed=next(seeds))
        return sum(len(reply.token_ids) for reply in replies) / 1000

    def theirs(packed: bool) -> Work:
        peer, end = Peer(jax.device_get(model.params), packed=packed), model.tokenizer.end_ids[0]
        batches = [prompts[first : first + BATCH] for first in range(0, len(prompts), BATCH)]
        return lambda: sum(peer.sample(padded(batch), end, limit) for batch in batches) / 1000

    return {
        "sample": ours,
        "sample_torch_padded": theirs(False),
        "sample_torch_packed": theirs(True),
    }


def large_product(size: int) -> dict[str, Work]:
    """The unit is 10^12 operations."""
    square = jax.random.normal(jax.random.key(0), (size, size))
    tensor = torch.tensor(np.array(square), device=torch_peer.DEVICE)
    multiply = jax.jit(lambda x: product("ab,bc->ac", x, x, "float32"))

    def ours() -> float:
        multiply(square).block_until_ready()
        return 2e-12 * size**3

    def theirs() -> float:
        torch.mm(tensor, tensor)
        torch_peer.wait()
        return 2e-12 * size**3

    return {"matmul": ours, "matmul_torch": theirs}


def timed(work: Work) -> float:
    began = time.perf_counter()
    units = work()
    return (time.perf_counter() - began) / units


def run(hidden: int, embed: int, vocabulary: int, replies: int, repeats: int) -> dict[str, Any]:
    model = workload.random_model(hidden, embed, vocabulary)
    examples = workload.random_examples(model, replies)
    bpg, pretraining = Training(model, examples, bpg=True), Training(model, examples, bpg=False)
    gap = max(bpg.disagreement(), pretraining.disagreement())
    if not gap < TOLERANCE:
        raise SystemExit(f"The two sides differ by {gap:.1e}, so timing them would mean nothing.")
    works = {
        "bpg": bpg.ours(),
        "bpg_torch": bpg.theirs(packed=False),
        "bpg_torch_cached_packed": bpg.theirs(packed=True, cached=True),
        "bpg_torch_cached_padded": bpg.theirs(packed=False, cached=True),
        "cache_building": lambda: trunks_of(model, bpg.tokens, 8) is not None,
        "pretrain": pretraining.ours(),
        "pretrain_torch_padded": pretraining.theirs(packed=False),
        "pretrain_torch_packed": pretraining.theirs(packed=True),
        **sampling(model, examples.prompts[: 4 * BATCH]),
        **large_product(8 * hidden),
    }

    def warm_up(work: Work) -> float:
        return timed(lambda: work() * 0 + 1) - timed(lambda: work() * 0 + 1)

    compiling = {name: warm_up(works[name]) for name in ("bpg", "pretrain", "sample")}
    rounds = [{name: timed(work) for name, work in works.items()} for _ in range(repeats + 1)][1:]
    seconds = {name: float(np.median([times[name] for times in rounds])) for name in works}

    def versus(ours: str, peers: str) -> float:
        """Against the faster of the peer's padded and packed forms."""
        return min(seconds[f"{peers}_{form}"] for form in ("padded", "packed")) / seconds[ours]

    # A token's products: the output layer and the recurrence three times each (forward, and two
    # gradients), and the top layer's input twice, since nothing below it needs a gradient.
    operations = 2 * hidden * (3 * vocabulary + 3 * 4 * hidden + 2 * 8 * hidden)
    useful = 1e-12 * operations * sum(map(len, examples.replies))
    return {
        "bpg_vs_torch": seconds["bpg_torch"] / seconds["bpg"],
        "bpg_vs_cached_torch": versus("bpg", "bpg_torch_cached"),
        "pretrain_vs_torch": versus("pretrain", "pretrain_torch"),
        "sample_vs_torch": versus("sample", "sample_torch"),
        "matmul_fraction": useful / seconds["bpg"] * seconds["matmul"],
        "seconds": seconds,
        "compile_seconds": compiling,
        "disagreement": gap,
        "device": jax.devices()[0].device_kind,
        "machine": f"{platform.machine()}, {torch.get_num_threads()} threads",
        "versions": {"jax": jax.__version__, "torch": torch.__version__},
    }
