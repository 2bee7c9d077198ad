import errno
import os
import resource
import signal
import subprocess
import sys
import time
from dataclasses import asdict

import pytest

import knockon as ko
from knockon.cli.options import Reading
from knockon.data.layout import Layout

KNOCKON = [sys.executable, "-m", "knockon"]


def test_help_lists_every_command_and_imports_no_library_of_ours():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *KNOCKON[1:], "--help"], capture_output=True, text=True
    )
    for command in [
        "demo",
        "simulate",
        "predict",
        "backtest",
        "score",
        "compare",
        "audit",
        "check",
        "pack",
        "de",
        "host",
        "submit",
    ]:
        assert f" {command} " in done.stdout
    assert "numpy" not in done.stderr


def test_the_flags_are_the_layout():
    assert asdict(Reading()) == asdict(Layout())


def test_a_module_does_not_hide_the_function_of_its_name():
    import knockon.compare  # noqa: F401

    assert all(callable(getattr(ko, name)) for name in ("compare", "predict", "audit", "backtest", "de"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("PRED --truth TRUTH", "--wt"),
        ("nowhere.h5ad --truth TRUTH --wt WT", "nowhere.h5ad: no such file"),
        ("PRED --truth TRUTH --wt WT --protocol vec", "'vec-t3'"),
        ("PRED --truth TRUTH --wt WT --whole", "does not apply to effect"),
        ("PRED --truth TRUTH --wt WT --scale logs", "'log1p'"),
        ("PRED --truth TRUTH --wt WT --layer raw", "It has: 'counts'"),
        ("PRED --truth TRUTH --wt WT --train TRUTH", "--train-wt"),
        ("PRED --truth TRUTH --wt WT --train TRUTH --train-gene G", "--train-wt"),
        ("PRED --truth TRUTH --wt WT --earlier WT", "STAGE=FILE"),
        ("PRED --truth TRUTH --wt WT --report WT", "would overwrite"),
    ],
)
def test_bad_input_exits_with_2_and_one_message(arguments, cause, cli, embryos, tmp_path):
    files = dict(zip(["PRED", "TRUTH", "WT"], embryos, strict=True))
    done = cli(
        "score", *(files.get(word, word) for word in arguments.split()), "--json", "--out", tmp_path / "o"
    )
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1)
    assert cause in done.err
    assert not list(tmp_path.iterdir())


def test_a_full_disk_leaves_no_output(embryos, cli, tmp_path):
    pred, truth, _ = embryos
    words = ["pack", pred, "--protocol", "vec-t3", "--genes", truth, "--out", tmp_path / "entry.h5ad"]
    assert cli(*words).status == 0
    before = (tmp_path / "entry.h5ad").read_bytes()
    done = subprocess.run(
        [*KNOCKON, *words],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2,) * 2),
    )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert os.strerror(errno.EFBIG) in done.stderr
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_no_output(number, tmp_path):
    words = [
        *KNOCKON,
        "simulate",
        "screen",
        "--genes",
        "10000",
        "--targets",
        "300",
        "--out",
        tmp_path / "out",
    ]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not any(path.is_file() for path in tmp_path.rglob("*.h5ad")):
            time.sleep(0.01)
        process.send_signal(number)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130
    assert not list(tmp_path.iterdir())


def test_with_nowhere_to_keep_machine_code_kernels_still_run(embryos):
    pred, truth, _ = embryos
    nowhere = {**os.environ, "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": ""}
    words = [*KNOCKON, "check", pred, "--protocol", "vec-t3", "--genes", truth]
    assert " ready for vec-t3" in subprocess.check_output(words, env=nowhere, text=True)
