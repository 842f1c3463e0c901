"""Terminals, closed pipes, signals, help, completion and mistyped names."""

import os
import pty
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
from helpers.cli import (
    DIGITS,
    ROOT,
    SEVEN,
    Result,
    nnkit_command,
    nnkit_started,
    records,
    require_program,
)
from helpers.models.onnx_nets import OnnxNet, onnx_text

import nnkit
from nnkit.commands.app import app

COMMANDS = [command.name for command in app.registered_commands]
PATIENCE = 30  # seconds before a process counts as hung
ENDLESS = """g (float[1] x) => (float[1] y) {
    go = Constant<value = bool {1}>()
    y = Loop("", go, x) <body = b (int64 i, bool c, float[1] v) => (bool d, float[1] w) {
        d = Identity(c)
        w = Neg(v)
    }>
}"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def on_terminal(*arguments, streams=("stdout", "stderr"), **environment):
    """`err` is all that the terminal showed. The argument TTY stands for its path."""
    ours, theirs = pty.openpty()
    line = [os.ttyname(theirs) if word == "TTY" else word for word in arguments]
    env = {"TERM": "xterm", "NO_COLOR": "", **environment}
    with nnkit_started(*line, env=env, **dict.fromkeys(streams, theirs)) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while part := os.read(ours, 4096):
                shown += part
    os.close(ours)
    return Result(process.returncode, "", shown.decode())


@pytest.mark.parametrize(
    "line",
    [
        ["run", DIGITS, SEVEN, "-o", "-"],
        ["run", DIGITS, SEVEN, "-o", "TTY"],
        ["convert", DIGITS, "/dev/stdout", "--to", "circle"],
        ["run", DIGITS, "-"],
    ],
)
def test_binary_data_and_terminals_never_meet(line):
    result = on_terminal(*line, streams=["stdin", "stdout", "stderr"], NO_COLOR="1")
    assert "\x1b" not in result.fails(2, "is a terminal").err


def test_colour_and_progress_are_for_terminals(tmp_path, monkeypatch):
    np.save(tmp_path / "good.npy", np.load(SEVEN))
    (tmp_path / "bad.npy").write_text("[")
    line = "run", DIGITS, "--each", tmp_path, "-o", tmp_path / "out"
    shown = on_terminal(*line).err
    assert "\x1b[1;31merror" in shown and "1/2" in shown
    assert shown.rindex("\x1b[?25h") > shown.rindex("\x1b[?25l")  # the cursor is back
    monkeypatch.setenv("FORCE_COLOR", "1")
    for arguments in (line, ["inspect", DIGITS], ["compare", DIGITS], ["run", "--help"]):
        result = nnkit_command(*arguments)
        assert (result.out + result.err).replace("\n", "").isprintable()
        assert (result.out + result.err).isascii()


@pytest.mark.parametrize(
    "line",
    [
        ["--help"],
        ["validate", DIGITS, "--json"],
        ["run", DIGITS, SEVEN, "-o", "-"],
        ["convert", DIGITS, "-", "--to", "onnx", "--no-verify"],
    ],
)
def test_a_closed_pipe_ends_quietly(line):
    with nnkit_started(*line) as process:
        process.stdout.close()
        said = process.stderr.read().decode()
    assert process.returncode == 141
    assert said == ""


def test_a_closed_pipe_for_messages_is_no_crash():
    with nnkit_started("run", "nowhere.onnx") as process:
        process.stderr.close()
    assert process.returncode == 141


@on_linux
@pytest.mark.parametrize("line", [["inspect", "--json"], ["run", "--random", "-o", "-"]])
def test_a_full_disk_behind_standard_output(line):
    with Path("/dev/full").open("wb") as full, nnkit_started(*line, DIGITS, stdout=full) as process:
        said = process.stderr.read().decode()
    assert Result(process.returncode, "", said).fails(2, "No space").err.count("error") == 1


def test_closed_standard_streams(tmp_path):
    line = [
        sys.executable,
        "-m",
        "nnkit",
        "run",
        DIGITS,
        SEVEN,
        "--top=1",
        "-o",
        tmp_path / "y.npy",
    ]
    subprocess.run(["sh", "-c", '"$@" <&- >&- 2>&-', "sh", *line], cwd=ROOT, check=True)
    assert np.load(tmp_path / "y.npy").argmax() == 7


def wait_for(condition, process):
    for _ in range(10 * PATIENCE * 20):
        if condition():
            return
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.05)
    pytest.fail("it never got there")


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def wait_until_busy(process, seconds):
    start = cpu_seconds(process)
    wait_for(lambda: cpu_seconds(process) > start + seconds, process)


@contextmanager
def interrupted(*arguments, number=signal.SIGINT, **options):
    """The signal is sent when the block ends. Background jobs ignore it unless told not to."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = nnkit_started(*arguments, **options)
    signal.signal(signal.SIGINT, before)
    with process:
        try:
            yield process
            process.send_signal(number)
            assert process.wait(PATIENCE) == 128 + number
            assert b"error" not in process.stderr.read().lower()
        finally:
            process.kill()


@on_linux
def test_ctrl_c_inside_a_kernel(saved, compiled_backend):
    net = OnnxNet()
    y = x = net.input(np.zeros((1, 1), np.float32), shape=["n", "n"])
    for _ in range(200):  # some minutes' work for one thread
        y = net.op("MatMul", y, x)
    line = "run", saved(net.model(y)), "-", "-o", "-", "--backend", compiled_backend
    with interrupted(*line, "--threads", 1) as process:
        small = records(np.zeros((100, 100), np.float32))
        process.stdin.write(small)
        assert process.stdout.read(1)  # the kernels are compiled
        large = memoryview(records(np.zeros((4000, 4000), np.float32)))
        while large:
            large = large[process.stdin.write(large) :]
        wait_until_busy(process, 1)


@on_linux
def test_ctrl_c_inside_an_endless_loop(saved, tmp_path):
    model = saved(onnx_text(ENDLESS))
    with interrupted("convert", model, tmp_path / "out.onnx") as process:
        wait_for(lambda: len(list(tmp_path.iterdir())) > 1, process)
        wait_until_busy(process, 0.3)
    assert list(tmp_path.iterdir()) == [model]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_the_earlier_file(tmp_path, number):
    (y := tmp_path / "y.npy").write_text("earlier")
    with interrupted("run", DIGITS, "-", "-o", y, number=number) as process:
        process.stdin.write(SEVEN.read_bytes() * 3)
        wait_for(lambda: len(list(tmp_path.iterdir())) > 1, process)
    assert (list(tmp_path.iterdir()), y.read_text()) == ([y], "earlier")


@on_linux
def test_ctrl_c_stops_the_compiler(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    (compiler := tmp_path / "slow-cc").write_text(f"""#!/bin/sh
case " $* " in *" -E "*) exec {require_program("cc", "gcc", "clang")} "$@";; esac
touch "$TMPDIR/cc.o"
sleep 60 &
echo $! > "{tmp_path}/pid"
wait
""")
    compiler.chmod(0o755)
    env = {"CC": str(compiler), "TMPDIR": str(scratch), "NNKIT_CACHE_DIR": str(tmp_path / "cache")}
    with interrupted("run", DIGITS, SEVEN, env=env) as process:
        wait_for(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text(), process)
    assert not [*scratch.iterdir(), *tmp_path.rglob("*.partial")]
    with suppress(OSError):
        status = Path(f"/proc/{int((tmp_path / 'pid').read_text())}/status").read_text()
        assert "sleeping" not in status


def test_completion_in_bash(tmp_path):
    (program := tmp_path / "nnkit").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m nnkit "$@"')
    program.chmod(0o755)
    lines = {
        "ins": "inspect",
        "run --sha": "--shard --shape",
        "run m.onnx --backend c": "cpu cl",
        "compare m.onnx --backend ref,cp": "ref,cpu",
        "run exam": "",  # which leaves paths to the shell's default
    }
    script = 'eval "$(nnkit --show-completion bash)"; complete -p nnkit\n'
    for line in lines:
        script += f"COMP_WORDS=(nnkit {line}); COMP_CWORD={len(line.split())}\n"
        script += '_nnkit_completion nnkit; echo "${COMPREPLY[*]}"\n'
    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "PYTHONPATH": str(ROOT)}
    shown = subprocess.check_output([require_program("bash"), "-c", script], env=env, text=True)
    registered, *answers = shown.splitlines()
    assert "-o default" in registered
    assert answers == list(lines.values())


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_ends_with_examples(command):
    result = nnkit_command(*command.split(), "--help")
    assert result.code == 0
    assert "str>" not in result.out and "{MODEL}" not in result.out
    examples = result.out.partition("Examples:")[2].strip().splitlines()
    assert examples and all(line.strip().startswith("nnkit ") for line in examples)


def test_version():
    assert nnkit_command("--version").out == f"nnkit {nnkit.__version__}\n"


@pytest.mark.parametrize(
    ("line", "meant"),
    [
        (["inpsect"], "inspect"),
        (["--verison"], "--version"),
        (["run", DIGITS, "--randon"], "--random"),
        (["run", DIGITS, SEVEN, "--backend", "cpuu"], "cpu"),
        (["run", DIGITS, SEVEN, "--backend", "gpu"], "cl"),
        (["run", DIGITS, f"imgae={SEVEN}"], "image"),
        (["run", DIGITS, "imgae=-"], "image"),
        (["run", DIGITS, SEVEN, "--expect", f"probabilites={SEVEN}"], "probabilities"),
        (["run", DIGITS, SEVEN, "--tensor", "probabilites"], "probabilities"),
        (["run", DIGITS, "--random", "--shape", "bacth=2"], "batch"),
        (["run", DIGITS, ROOT / "examples/sevn.npy"], "seven.npy"),
        (["run", DIGITS, ROOT / "exmaples/seven.npy"], "examples"),
        (["convert", DIGITS, "-", "--to", "tflit"], "tflite"),
        (["convert", DIGITS, "out.onnx", "--dtype", "FLAOT16"], "float16"),
        (["convert", DIGITS, "out.onnx", "--until", "probabilites"], "probabilities"),
    ],
)
def test_did_you_mean(line, meant):
    nnkit_command(*line).fails(2, f'did you mean "{meant}"')


def test_hints_for_misplaced_arguments():
    nnkit_command("run", DIGITS, "-1.5").fails(2, "NAME=-1.5")
    nnkit_command("convert", DIGITS, "out.onnx", SEVEN).fails(2, "with -i")
    assert "Input" not in nnkit_command("run", DIGITS, "--top", 0).fails(2, "--top").err


def test_a_mistyped_device(opencl):
    line = "run", DIGITS, SEVEN, "--backend", "cl", "--device", "cpuu"
    nnkit_command(*line).fails(2, 'did you mean "cpu"')


@pytest.mark.parametrize(("term", "word"), [("xterm", "\x1b[32mvalid\x1b[0m"), ("dumb", " valid")])
def test_colour_is_for_terminals_that_have_it(term, word):
    assert on_terminal("validate", DIGITS, streams=["stdout", "stderr"], TERM=term).err.endswith(
        f"{word}\r\n"
    )
