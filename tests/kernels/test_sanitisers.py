"""The engine under ASan with UBSan, and under TSan, with this CPU's plainest vector set."""

import platform
import shutil
import subprocess
from pathlib import Path

import pytest

from baton.kernels import _native
from tests.support.programs import COMPACT_BUILD, ccache

HERE = Path(__file__).parent / "standalone"
NATIVE = Path(__file__).parents[2] / "shared/native"
TOKENS = 280  # past a segment's end, the model's window and its sparse budget
BAD_CALLS = 71
SETS = {"avx2": ["-mavx2", "-mfma", "-mf16c"], "neon": [], "scalar": []}
# Each sanitiser's flags, a mistake that it must catch, and its words for that.
SANITISERS = {
    "address": ("address,undefined,float-cast-overflow", "overrun", "use-after-poison"),
    "thread": ("thread", "race", "data race"),
}

pytestmark = pytest.mark.skipif(platform.system() != "Linux" or not shutil.which("g++"), reason="needs g++")


@pytest.fixture(scope="module", params=SANITISERS)
def sanitiser(request):
    return SANITISERS[request.param]


@pytest.fixture(scope="module")
def run(sanitiser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sanitised")
    name = next(name for name in SETS if name in _native.kernel_sets())
    compiler = ["g++", "-std=c++20", f"-fsanitize={sanitiser[0]}", "-fno-sanitize-recover=all", "-pthread"]
    compiler += ["-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing"]
    compiler += [f"-I{HERE / 'checked'}", f"-I{NATIVE}", "-DBATON_SET=checked_set", *COMPACT_BUILD]
    kernels = ["-Og", *SETS[name], f'-DBATON_SET_NAME="{name}"', f'-DBATON_ISA_HEADER="isa/{name}.h"']
    for source in ([*kernels, NATIVE / "kernels/kernel_set.cpp"], [HERE / "sanitised.cpp"]):
        subprocess.run([*ccache(), *compiler, "-c", *source], cwd=folder, check=True)
    subprocess.run([*compiler, "sanitised.o", "kernel_set.o"], cwd=folder, check=True)
    # Older sanitisers cannot start where addresses are as random as newer kernels make them.
    fixed = ["setarch", "-R"] if subprocess.run(["setarch", "-R", "true"]).returncode == 0 else []
    return lambda *words: subprocess.run([*fixed, folder / "a.out", *words], capture_output=True, text=True)


def test_every_format_runs_clean_and_gives_the_same_bits(run):
    done = run("digests", str(TOKENS))
    assert (done.returncode, done.stderr) == (0, "")
    found = {_native.Format(int(each)): int(bits) for each, bits in map(str.split, done.stdout.splitlines())}
    assert found == {each: _native.self_check_digest("scalar", each, 1, TOKENS, 1) for each in _native.Format}


def test_extreme_values_run_clean_and_bad_calls_are_refused(run):
    done = run("steps")
    assert (done.returncode, done.stderr, done.stdout) == (0, "", f"{BAD_CALLS}\n")


def test_each_shared_segment_is_read_by_one_task(run):
    done = run("sharing")
    assert (done.returncode, done.stderr) == (0, "")
    readers = [[], [], [], []]
    for segment, *spans in map(str.split, done.stdout.splitlines()):
        readers[int(segment)].append("".join(sorted(spans)))
    assert [" ".join(sorted(tasks)) for tasks in readers] == ["023 14", "03 14 2", "0 14 2 3", "0 1 2 3 4"]


def test_the_sanitiser_catches_a_mistake(run, sanitiser):
    done = run(sanitiser[1])
    assert done.returncode != 0 and sanitiser[2] in done.stderr
