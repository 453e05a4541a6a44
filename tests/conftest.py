"""Small models and logs that many tests share. Treat the session-scoped ones as read-only."""

import gc
import importlib.metadata
import os
import pathlib
import random

import pytest

os.environ["JAX_PLATFORMS"] = os.environ.get("BPG_TEST_PLATFORM", "cpu")
# Tiny models take far longer to compile than to run.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes"
os.environ["XLA_FLAGS"] += " --xla_gpu_deterministic_ops=true"  # As `bpg` sets it.
if importlib.metadata.version("jaxlib").startswith("0.10."):  # Later ones abort on this flag.
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Its idle threads spin, and each core has a worker.
# float32 is float32 on an accelerator too, in the tests' own arithmetic.
os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Workers and subprocesses share it.

import bpg_jax
from bpg_jax.cli.main import main
from bpg_jax.data.reading import read_replies
from bpg_jax.data.writing import write_records
from bpg_jax.terminal import log

DISHES = ("soup", "pie", "salad", "stew", "tart", "curry")
TINY = bpg_jax.PretrainOptions(
    steps=150,
    batch_size=16,
    hidden_size=16,
    embed_size=16,
    tokenizer="word",
    learning_rate=0.02,
    max_reply_tokens=16,
)
BRIEF = bpg_jax.TrainOptions(rounds=6)  # The default, with fewer steps than a real task needs.
LOG_ALONE = bpg_jax.TrainOptions(rounds=0)


@pytest.fixture(scope="session", autouse=True)
def _compile_once(tmp_path_factory):
    """Subprocesses and xdist's workers share compiled programs, in a cache of their own."""
    import jax

    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root
    folder = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(root / "compiled"))
    jax.config.update("jax_compilation_cache_dir", folder)
    os.environ["XDG_CACHE_HOME"] = str(root / "cache")


@pytest.fixture(scope="module", autouse=True)
def _room_for_programs():
    """Each compiled program takes some of the 65,530 memory maps that Linux allows a process."""
    import jax

    maps = pathlib.Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 30_000:
        jax.clear_caches()
        gc.collect()


def _write_conversations(path):
    chance, rows = random.Random(0), []
    for number in range(400):
        dish = chance.choice(DISHES)
        reply = f"no {dish} today" if chance.random() < 0.6 else f"here is your {dish}"
        rows.append({"prompt": f"table {number % 20} wants {dish}", "completion": reply})
    write_records(path, rows)
    return path


def _write_rated(path, model, conversations):
    """The model's samples. A simulated rater, wrong one time in ten, likes being served."""
    chance = random.Random(1)
    bpg_jax.sample(model, conversations, path)
    rows = [
        {**record.fields, "rating": 2 * (("here" in record.completion) != (chance.random() < 0.1))}
        for record in read_replies(path)
    ]
    write_records(path, rows)
    return path


@pytest.fixture(scope="session")
def conversations(tmp_path_factory):
    """Agents who more often refuse a dish than serve it."""
    return _write_conversations(tmp_path_factory.mktemp("data") / "conversations.jsonl")


@pytest.fixture(scope="session")
def tiny_model(conversations, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "tiny"
    bpg_jax.pretrain(conversations, path, TINY)
    return path


@pytest.fixture(scope="session")
def rated_log(tiny_model, conversations, tmp_path_factory):
    return _write_rated(tmp_path_factory.mktemp("data") / "rated.jsonl", tiny_model, conversations)


@pytest.fixture(scope="session")
def trained_model(tiny_model, rated_log, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "trained"
    bpg_jax.train(tiny_model, rated_log, path, BRIEF)
    return path


@pytest.fixture(scope="session")
def trained_on_log(tiny_model, rated_log, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "trained_on_log"
    bpg_jax.train(tiny_model, rated_log, path, LOG_ALONE)
    return path


@pytest.fixture(scope="session")
def bare_log(rated_log, tmp_path_factory):
    """As most real logs are: with no log-probs."""
    path, names = (
        tmp_path_factory.mktemp("data") / "bare.jsonl",
        ("prompt", "completion", "rating", "sample_id"),
    )
    write_records(path, [{name: r.fields[name] for name in names} for r in read_replies(rated_log)])
    return path


@pytest.fixture
def bpg(capsys):
    """Runs a command in this process, and returns its status, stdout and stderr."""
    before = log.handlers, log.propagate, log.level

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    yield run
    log.handlers, log.propagate = before[:2]
    log.setLevel(before[2])
