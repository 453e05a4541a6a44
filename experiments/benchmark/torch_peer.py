"""The same model and losses on `torch.nn.LSTM`, for the benchmark to race against."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import rnn

from bpg_jax.training.advantages import Settings
from bpg_jax.training.optimiser import Rates

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
torch.backends.cudnn.allow_tf32 = False  # Both sides compute in true float32.


class Padded(NamedTuple):
    ids: Tensor  # [B, T], as wide as the batch's longest
    lengths: Tensor  # [B], on the host
    mask: Tensor


def padded(sequences: Sequence[np.ndarray]) -> Padded:
    ids = rnn.pad_sequence([torch.as_tensor(s) for s in sequences], batch_first=True).long()
    lengths = torch.tensor([len(sequence) for sequence in sequences])
    return Padded(
        ids.to(DEVICE), lengths, (torch.arange(ids.shape[1]) < lengths[:, None]).to(DEVICE)
    )


def _parameter(array: Any) -> nn.Parameter:
    return nn.Parameter(torch.tensor(np.ascontiguousarray(array)).reshape(np.shape(array)))


def _lstm(layer: dict[str, Any], *extra_inputs: Any) -> nn.LSTM:
    inputs = np.concatenate([layer["input"]["kernel"], *extra_inputs])
    lstm = nn.LSTM(len(inputs), len(layer["kernel"]), batch_first=True)
    lstm.weight_ih_l0, lstm.weight_hh_l0 = _parameter(inputs.T), _parameter(layer["kernel"].T)
    lstm.bias_ih_l0 = _parameter(layer["bias"])
    lstm.bias_hh_l0.requires_grad_(False).zero_()
    return lstm


class Peer(nn.Module):
    """`packed` skips padding through PackedSequence. Without it, a CPU uses oneDNN's fused LSTM."""

    def __init__(self, params: dict[str, Any], *, packed: bool) -> None:
        super().__init__()
        self.packed = packed
        self.embedding = _parameter(params["embed"]["embedding"])
        self.encoder_lower = _lstm(params["encoder_lower"])
        self.encoder_top = _lstm(params["encoder_top"])
        self.decoder_lower = _lstm(params["decoder_lower"], params["bridge"]["kernel"])
        self.decoder_top = _lstm(params["decoder_top"])
        self.query = _parameter(params["query"]["kernel"])
        self.copy_path = _parameter(params["copy_path"]["kernel"])
        self.output = nn.ParameterDict({k: _parameter(v) for k, v in params["output"].items()})
        self.to(DEVICE)

    def unroll(self, lstm: nn.LSTM, x: Tensor, lengths: Tensor) -> Tensor:
        if not self.packed:
            return lstm(x)[0]
        packed = rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        return rnn.pad_packed_sequence(lstm(packed)[0], batch_first=True)[0]

    def encode(self, prompts: Padded) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Keys, values, the summary, and the token that cues the reply."""
        embedded = functional.embedding(prompts.ids, self.embedding)
        lower = self.unroll(self.encoder_lower, embedded, prompts.lengths)
        keys = lower + self.unroll(self.encoder_top, lower, prompts.lengths)
        last = torch.arange(len(keys)), prompts.lengths - 1
        return keys, keys + embedded @ self.copy_path, keys[last], prompts.ids[last]

    def with_context(self, lower: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
        scores = (lower @ self.query @ keys.mT).masked_fill(~mask[:, None], -1e30)
        return torch.cat([lower, scores.softmax(-1) @ values], -1)

    def inputs(self, ids: Tensor, summary: Tensor) -> Tensor:
        embedded = functional.embedding(ids, self.embedding)
        return torch.cat([embedded, summary[:, None].expand(-1, ids.shape[1], -1)], -1)

    def trunk(self, prompts: Padded, replies: Padded) -> Tensor:
        keys, values, summary, cues = self.encode(prompts)
        inputs = self.inputs(torch.cat([cues[:, None], replies.ids[:, :-1]], 1), summary)
        lower = self.unroll(self.decoder_lower, inputs, replies.lengths)
        return self.with_context(lower, keys, values, prompts.mask)

    def logits(self, hidden: Tensor) -> Tensor:
        scale = self.output["log_scale"].exp()
        return functional.linear(hidden * scale, self.output["kernel"], self.output["bias"] * scale)

    def logprobs(self, features: Tensor, replies: Padded) -> Tensor:
        """Of the real tokens only, end to end."""
        top = self.unroll(self.decoder_top, features, replies.lengths)
        logits = self.logits((top + features[..., top.shape[-1] :])[replies.mask])
        return -functional.cross_entropy(logits, replies.ids[replies.mask], reduction="none")

    @torch.inference_mode()
    def sample(self, prompts: Padded, end_id: int, max_tokens: int) -> int:
        """Draws a reply to each prompt, dropping rows as they end. Returns the number of tokens."""
        keys, values, summary, ids = self.encode(prompts)
        mask, alive = prompts.mask, torch.ones_like(ids, dtype=torch.bool)
        state, drawn = [torch.zeros_like(summary)] * 4, []
        for _ in range(max_tokens):
            inputs = self.inputs(ids[:, None], summary)[:, 0]
            lower = torch.lstm_cell(inputs, state[:2], *self.decoder_lower.all_weights[0])
            features = self.with_context(lower[0][:, None], keys, values, mask)[:, 0]
            top = torch.lstm_cell(features, state[2:], *self.decoder_top.all_weights[0])
            chances = self.logits(top[0] + features[:, summary.shape[1] :]).softmax(-1)
            ids, state = torch.multinomial(chances, 1)[:, 0], [*lower, *top]
            drawn.append((ids[alive], chances.gather(1, ids[:, None])[alive].log()))
            alive = alive & (ids != end_id)
            if (count := int(alive.sum())) == 0:
                break
            if count <= 0.75 * len(alive):  # Copying the encoded prompts at every step is slower.
                rows = [x[alive] for x in (keys, values, summary, mask, ids, alive, *state)]
                keys, values, summary, mask, ids, alive, *state = rows
        return sum(len(ids) for ids, _ in drawn)


def bpg_loss(
    logprobs: Tensor, behaviour: Tensor, rewards: Tensor, mask: Tensor, settings: Settings
) -> Tensor:
    """The sum over replies, with the truncated trace and the constant critic."""
    logprobs = torch.zeros(mask.shape, device=DEVICE).masked_scatter(mask, logprobs)
    with torch.no_grad():
        log_q = torch.zeros_like(logprobs).masked_scatter(mask, behaviour)
        ratios = (logprobs - log_q).clamp(max=np.log(settings.clip)).exp()
        cuts = torch.where(mask, settings.lam * ratios.clamp(max=1), 1)
        later = functional.pad(cuts[:, 1:], (0, 1), value=1).flip(1).cumprod(1).flip(1)
        advantages = (rewards - settings.mean_reward) / settings.reward_deviation / mask.sum(1)
    return -(ratios * later * advantages[:, None] * logprobs).sum()


class Stepper:
    """Fused Adam, with the same pull toward the start, or the same clipping, as ours."""

    def __init__(self, peer: Peer, rates: Rates, *, train_all: bool) -> None:
        chosen = (
            peer.parameters()
            if train_all
            else [*peer.decoder_top.parameters(), *peer.output.values()]
        )
        self._params, self._rates = [p for p in chosen if p.requires_grad], rates
        self._start = [p.detach().clone() for p in self._params]
        self._adam = torch.optim.Adam(self._params, rates.weight, betas=(0.9, 0.99), fused=True)

    def step(self, loss: Tensor) -> None:
        self._adam.zero_grad()
        loss.backward()
        if self._rates.max_norm:
            nn.utils.clip_grad_norm_(self._params, self._rates.max_norm)
        if penalty := self._rates.weight_penalty:
            for param, start in zip(self._params, self._start, strict=True):
                param.grad.add_(param.detach(), alpha=penalty).sub_(start, alpha=penalty)
        self._adam.step()


def wait() -> None:
    if DEVICE == "cuda":
        torch.cuda.synchronize()
