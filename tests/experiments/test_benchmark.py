from experiments.benchmark import race, random_folder
from experiments.benchmark.ours import Ours

TINY = {"vocab_size": 200, "hidden_size": 18, "intermediate_size": 8, "num_hidden_layers": 2}


def test_our_side_runs_from_random_weights_and_writes_the_set_lengths(tmp_path):
    random_folder.write(tmp_path, random_folder.SMOLLM2_135M | TINY)
    job = race.job_for(str(tmp_path), None, shortest=2, longest=5)
    assert set(job.lengths) == {2, 3, 4, 5}
    Ours(job._replace(plan=job.plan._replace(step_prompts=2))).step()  # It raises on other lengths.


def test_sides_take_turns_after_a_first_run_and_an_absent_rival_is_named(monkeypatch):
    monkeypatch.setattr(race.jax, "default_backend", lambda: "cpu")

    def absent():
        raise ModuleNotFoundError("No module named 'trl'")

    seconds = iter([9.0, 1.0, 5.0, 3.0, 7.0]).__next__
    results = race.race("job", seconds, {"here": lambda: seconds, "away": absent}, repeats=2)
    assert [result.row for result in results] == [
        "| job | 2 s | here | 6 s | 3.00 |",
        "| job | 2 s | away | skipped: No module named 'trl' | |",
    ]
