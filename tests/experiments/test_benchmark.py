import pytest

pytest.importorskip("torch")

from experiments.benchmark import race, workload


@pytest.mark.parametrize("bpg", [True, False])
def test_pytorch_gives_the_same_loss_and_gradients(bpg):
    model = workload.random_model(hidden_size=8, embed_size=4, vocab_size=40)
    training = race.Training(model, workload.random_examples(model, 6), bpg=bpg)
    assert training.disagreement() < 1e-4
