"""What each model of `kto_comparison` makes of unseen prompts, kept so that none is run twice."""

import functools
import pathlib

import jax
import numpy as np

from bpg_jax import files
from bpg_jax.data.batching import Packer
from bpg_jax.data.reading import read_rated
from bpg_jax.inference.features import Trunk, read_trunks, trunks_of
from bpg_jax.inference.options import Decoding
from bpg_jax.inference.sampling import sample_replies
from bpg_jax.inference.scoring import encode_for
from bpg_jax.models.folder import load_model
from bpg_jax.models.policy import Model, Params
from bpg_jax.training.change import Change
from experiments.kto_comparison import figures


class Examiner:
    """Judges the models under `out` on one part of the ratings. Their frozen layers run once."""

    def __init__(self, out: pathlib.Path, part: str, trainable_layers: int) -> None:
        self._out, self._part, self._layers = out, part, trainable_layers
        self._records = read_rated(out / f"{part}.jsonl")

    def pairs(self, folder: str) -> dict[str, list[int]]:
        if not (path := self._out / "outputs" / folder / f"{self._part}-pairs.json").exists():
            likelihoods = self.mean_logprobs(self._load(folder))
            files.write_json(path, figures.ordered_pairs(self._records, likelihoods))
        return files.read_json(path)

    def replies(self, folder: str, max_tokens: int) -> list[figures.Answer]:
        if not (path := self._out / "outputs" / folder / f"{self._part}-replies.json").exists():
            prompts = list(dict.fromkeys(record.prompt for record in self._records))
            greedy = Decoding(temperature=0, max_tokens=max_tokens)
            replies = sample_replies(self._load(folder), prompts, greedy, seed=0)
            rows = zip(prompts, replies, strict=True)
            files.write_json(path, [(p[-1].content, r.text, r.finished) for p, r in rows])
        return [figures.Answer(*row) for row in files.read_json(path)]

    def mean_logprobs(self, model: Model) -> list[float]:
        frozen, tokens, trunks = self._frozen
        if not jax.tree.all(jax.tree.map(np.array_equal, frozen, Change(model).frozen)):
            raise ValueError(f"{model.name} does not have the starting model's frozen layers.")
        logprobs = read_trunks(model, tokens, trunks).logprobs
        return [float(row.mean()) for row in logprobs]

    @functools.cached_property
    def _frozen(self) -> tuple[Params, Packer, list[Trunk]]:
        start = self._load("start")
        examples = encode_for(start, self._records)
        tokens = Packer(examples.prompts, examples.replies, 16)
        return Change(start).frozen, tokens, trunks_of(start, tokens, np.inf) or []

    def _load(self, folder: str) -> Model:
        return load_model(self._out / folder, trainable_layers=self._layers)
