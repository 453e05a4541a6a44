"""A model's greedy replies to held-back prompts. Scoring logged replies shows no breakdown."""

from collections.abc import Sequence

from bpg_jax.data.records import Record
from bpg_jax.inference.options import Decoding
from bpg_jax.inference.sampling import Reply, sample_from_ids
from bpg_jax.inference.scoring import encode_for
from bpg_jax.inference.wording import habits
from bpg_jax.models.policy import Params
from bpg_jax.models.sources import fingerprint
from bpg_jax.training.change import Change

MOST_PROMPTS = 64
# The rise in the share of replies with each fault that counts as breaking down. Sound replies
# repeat a phrase now and then, the more so the longer they are.
_FAULTS = {
    "unfinished": (0.1, "never end"),
    "empty": (0.1, "are empty"),
    "repeating": (0.25, "repeat a phrase"),
}


class Vetting:
    """Compares models with the one that they were trained from."""

    def __init__(self, change: Change, records: Sequence[Record], max_tokens: int) -> None:
        """It asks the first few distinct prompts of `records`."""
        self._change, self.max_tokens = change, max_tokens
        self.records = list({record.prompt: record for record in records}.values())[:MOST_PROMPTS]
        self.ids = encode_for(change.base, [Record(prompt=x.prompt) for x in self.records]).prompts
        self._said: dict[str, list[Reply]] = {}
        self.before = self.replies(change.start)

    def replies(self, trainable: Params) -> list[Reply]:
        greedy = Decoding(temperature=0, max_tokens=self.max_tokens)
        model = self._change.applied(trainable, "candidate")
        replies = sample_from_ids(model, self.ids, greedy, seed=0, keep_trunk=True)
        self._said[fingerprint(trainable)] = [reply._replace(trunk=None) for reply in replies]
        return replies

    def recalled(self, trainable: Params) -> list[Reply]:
        """Of weights that have been checked, unless that was before the run was resumed."""
        return self._said.get(fingerprint(trainable)) or self.replies(trainable)

    def alarms(self, replies: Sequence[Reply]) -> list[str]:
        """A sentence for each way in which these replies have broken down."""
        old, new = habits(self.before), habits(replies)
        return [
            f"{new[name]:.0%} of greedy replies now {fault}, up from {old[name]:.0%}."
            for name, (rise, fault) in _FAULTS.items()
            if new[name] - old[name] > rise
        ]
