from types import SimpleNamespace

import pytest

from bpg_jax.runtime import budget


@pytest.mark.parametrize(
    ("durations", "last"),
    [([10] * 20, 10), ([40, 10, 10, 30, 10, 10, 10], 5), ([10, 10, 40, 10, 10, 10, 10, 10], 7)],
)
def test_time_is_kept_back_for_three_usual_steps_however_long_one_took(
    durations, last, monkeypatch
):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(budget, "time", clock)
    two_minutes, ends = budget.Budget(2), []
    two_minutes.resume(0)
    for step, duration in enumerate(durations, 1):
        clock.now += duration
        ends.append(two_minutes.ends_after(step))
    assert ends.index(True) + 1 == last
