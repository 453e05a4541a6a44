import pytest

pytest.importorskip("torch")

from experiments.benchmark import race, workload


@pytest.mark.parametrize("bpg", [True, False])
def test_pytorch_gives_the_same_loss_and_gradients(bpg):
    model = workload.random_model(hidden_size=8, embed_size=4, vocab_size=40)
    training = race.Training(model, workload.random_examples(model, 6), bpg=bpg)
    assert training.disagreement() < 1e-4


def test_the_transformer_jobs_run_and_an_8b_lora_step_fits_40_gb():
    from experiments.benchmark import device_check, shapes

    assert 0 < device_check.measure("tiny", "float32")["step"]["matrix_share"] < 1
    plan = shapes.step_memory("8B", layers=32)
    assert 16 < plan["arguments_gb"] + plan["scratch_gb"] < 40
