"""The kernel sets that this CPU may lack give its bits too: NEON under qemu, AVX-512 through SIMDe."""

import os
import platform
import shutil
import subprocess
from pathlib import Path

import pytest

from baton.kernels import _native
from tests.support.programs import COMPACT_BUILD, ccache, missing

SOURCE = Path(__file__).parent / "standalone"
# Past a segment's end, the window and the sparse budget, in chunks of every tile height and of several tiles.
THREADS, TOKENS, LONGEST = 2, 300, 23

pytestmark = [
    pytest.mark.skipif(platform.machine() != "x86_64", reason="emulates from an x86-64 host"),
    pytest.mark.timeout(900),
]


def need(found, packages):
    if not found:
        missing(f"install {packages}")


def run(*command, env=None):
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, (done.stdout + done.stderr)[-4000:]
    return done.stdout


def sets_that_match(folder, flags, *options, runner=()):
    """Builds the engine, checks each digest against this CPU's, and returns the sets that ran."""
    options = (
        f"-DCMAKE_CXX_FLAGS_RELEASE={flags} {' '.join(COMPACT_BUILD)}",
        "-DCMAKE_UNITY_BUILD=ON",
        *options,
    )
    run("cmake", "-S", SOURCE, "-B", folder, f"-DCMAKE_CXX_COMPILER_LAUNCHER={';'.join(ccache())}", *options)
    # A unity build writes its sources in the folder, whose name must not count in ccache's keys.
    env = os.environ | {"CCACHE_BASEDIR": str(folder)}
    run("cmake", "--build", folder, "--parallel", str(os.cpu_count()), env=env)
    output = run(*runner, folder / "digests", *map(str, (THREADS, TOKENS, LONGEST)))
    digests = {}
    for name, weights, digest in map(str.split, output.splitlines()):
        digests.setdefault(name, {})[_native.Format(int(weights))] = int(digest)
    here = {each: _native.self_check_digest("scalar", each, 1, TOKENS, 1) for each in _native.Format}
    assert digests == dict.fromkeys(digests, here)
    return set(digests)


def test_neon_gives_the_same_bits(tmp_path):
    compiler = shutil.which("aarch64-linux-gnu-g++")
    need(compiler and shutil.which("qemu-aarch64"), "g++-aarch64-linux-gnu and qemu-user")
    options = [
        f"-DCMAKE_CXX_COMPILER={compiler}",
        "-DCMAKE_SYSTEM_NAME=Linux",
        "-DCMAKE_EXE_LINKER_FLAGS=-static",
    ]
    ran = sets_that_match(tmp_path, "-O2", *options, runner=("qemu-aarch64", "-cpu", "max"))
    assert ran == {"neon-dot", "neon", "scalar"}


def test_avx512_and_vnni_give_the_same_bits(tmp_path):
    need(Path("/usr/include/simde").is_dir() and "avx2" in _native.kernel_sets(), "libsimde-dev, on AVX2")
    emulation = f"-I{SOURCE / 'emulation'};-Wno-psabi"
    ran = sets_that_match(tmp_path, "-O1", f"-DBATON_EMULATION={emulation}")
    assert ran >= {"avx512-vnni", "avx512", "avx2"}
