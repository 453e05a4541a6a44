import subprocess
import sys

import pytest

import bpg_jax
from bpg_jax.cli.main import COMMANDS


def test_help_lists_each_command_s_own_flags_without_loading_jax():
    program = (
        "import sys; from bpg_jax.cli.main import COMMANDS, main\n"
        "assert [main([name, '--help']) for name in COMMANDS] == [0] * len(COMMANDS)\n"
        "assert not {'jax', 'scipy'} & set(sys.modules)"
    )
    shown = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    pages = dict(zip(COMMANDS, shown.stdout.split("usage: ")[1:], strict=True))
    assert [name for name, page in pages.items() if "  --hidden_size" in page] == ["pretrain"]


def test_every_export_loads_and_every_command_is_one():
    assert all(callable(getattr(bpg_jax, name)) for name in bpg_jax.__all__)
    assert set(COMMANDS) <= set(bpg_jax.__all__)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("trian", "Did you mean `bpg train`"),
        ("train --data=a --out=b", "--model is required"),
        ("train --model=m --data=a --out=b --epocs=1", "epochs"),
        ("train --model=m --data=a --out=b --lam=2", "at most 1"),
        ("train --model=m --data=a --out=b --method=ppo", "Choose from: bpg"),
        ("pretrain --data=missing.jsonl --out=b", "missing.jsonl"),
        ("pretrain --data=a --out=b --learning_rate=nan", "finite"),
        ("train --model=m --data=a --out=b --epochs=1 --epochs 2", "given 2 times"),
        ("sample --model=m --data=a --out=b --overwrite --nooverwrite", "given 2 times"),
        ("sample --model=m --data=a --out=b --max_tokens=1000000000", "at most"),
        ("sample --model=m --data=a --out=b --temperature=1e-40", "too small"),
        ("pretrain --data=a --out=b --hidden_size=100000", "at most"),
        ("chat --model=m extra", "belongs to no flag"),
    ],
)
def test_a_mistake_exits_2_with_its_remedy(arguments, message, bpg, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, output, errors = bpg(*arguments.split())
    assert (status, output) == (2, "")
    assert message in errors
    assert not list(tmp_path.iterdir())


def test_flags_can_come_from_a_file(bpg, rated_log, tmp_path):
    (tmp_path / "flags").write_text(f"# A comment\n--data={rated_log}\n--json\n")
    assert '"replies": 400' in bpg("check", f"--flagfile={tmp_path / 'flags'}")[1]
