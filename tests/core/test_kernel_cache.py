"""The kernel cache never serves code from before an edit, and recovers from corrupt files."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from numba import types

import gmtrack
from gmtrack._jit.function_pointers import ARRAY_2D, INT, get_function_pointer
from gmtrack._kernels.filtering import linearization
from gmtrack._kernels.fusion import correlations, monitor
from gmtrack._kernels.layout import find_max_log_weight

KERNEL_TEMPLATE = (
    "from gmtrack._jit.decorators import kernel\n{imports}\n\n@kernel\ndef {name}():\n    return {value}\n"
)


@pytest.fixture
def kernels_directory(tmp_path):
    """The `_kernels` directory of a temporary package that otherwise contains only `_jit`."""
    directory = tmp_path / "gmtrack/_kernels"
    for name in ("linalg", "filtering"):
        (directory / name).mkdir(parents=True)
    (tmp_path / "gmtrack/__init__.py").touch()
    shutil.copytree(Path(gmtrack.__file__).parent / "_jit", directory.parent / "_jit")
    return directory


@pytest.mark.parametrize(
    ("imports", "call"),
    [
        ("from gmtrack._kernels.linalg.callee import inner", "inner()"),
        ("from gmtrack._kernels.linalg import callee", "callee.inner()"),
        ("lazy from gmtrack._kernels.linalg.callee import inner", "inner()"),
        (
            "lazy from gmtrack._kernels.linalg import callee\nlazy from gmtrack._kernels.top import top",
            "callee.inner()",
        ),
        ("from gmtrack._kernels.linalg import (\n    callee,\n)", "callee.inner()"),
    ],
)
def test_editing_callee_in_another_package_recompiles_callers(imports, call, kernels_directory, tmp_path):
    (kernels_directory / "filtering/middle.py").write_text(
        KERNEL_TEMPLATE.format(imports=imports, name="middle", value=call)
    )
    top_imports = "from gmtrack._kernels.filtering.middle import middle"
    (kernels_directory / "top.py").write_text(
        KERNEL_TEMPLATE.format(imports=top_imports, name="top", value="middle()")
    )

    def run_with_callee_value(value):
        (kernels_directory / "linalg/callee.py").write_text(
            KERNEL_TEMPLATE.format(imports="", name="inner", value=value)
        )
        code = "from gmtrack._kernels.top import top; print(top(), sum(top.stats.cache_hits.values()))"
        return subprocess.check_output([sys.executable, "-B", "-c", code], cwd=tmp_path, text=True).split()

    assert [run_with_callee_value(1), run_with_callee_value(1), run_with_callee_value(2)] == [
        ["1", "0"],
        ["1", "1"],
        ["2", "0"],
    ]


# Each reload makes a new dispatcher, which has only the disk cache, as a new process would.
CORRUPTION_SCRIPT = """
import errno, importlib, pathlib
from unittest import mock
from numba.core.caching import IndexDataCacheFile
from gmtrack._kernels import double

def is_cached(value=3):
    kernel = importlib.reload(double).double
    assert kernel(value) == 2 * value
    return bool(kernel.stats.cache_hits)

def corrupt_files(suffix, transform):
    for path in pathlib.Path("cache").rglob("*" + suffix):
        path.write_bytes(transform(path.read_bytes()))

def zero_bytes(data):
    start = data.index(b"ELF") if b"ELF" in data else len(data) // 2
    return data[:start] + bytes(20) + data[start + 20 :]

assert [is_cached(), is_cached()] == [False, True]
for suffix in (".nbi", ".nbc"):
    for transform in (lambda data: b"", lambda data: data[: len(data) // 2], zero_bytes):
        corrupt_files(suffix, transform)
        assert [is_cached(), is_cached()] == [False, True]

# The new index names the old data file, which holds the code for integers.
corrupt_files(".nbi", lambda data: b"")
with mock.patch.object(IndexDataCacheFile, "_save_data", side_effect=OSError(errno.ENOSPC, "full")):
    assert not is_cached(0.25)
assert [is_cached(0.25), is_cached(0.25)] == [False, True]
"""


def test_cache_recovers_from_corrupt_files_and_full_disk(kernels_directory, tmp_path, monkeypatch):
    source = "from gmtrack._jit.decorators import kernel\n\n@kernel\ndef double(x):\n    return 2 * x\n"
    (kernels_directory / "double.py").write_text(source)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    process = subprocess.run(
        [sys.executable, "-B", "-c", CORRUPTION_SCRIPT], cwd=tmp_path, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr


def test_precompiled_signatures_match_call_signatures():
    gmtrack.load_scenario("ensemble").run()
    for kernel in (linearization.linearize_compiled, monitor.advance, correlations.advance):
        assert kernel.signatures == [sys.modules[kernel.__module__].SIGNATURE]


def test_inner_kernel_has_no_function_pointer():
    with pytest.raises(TypeError, match="no standalone machine code"):
        get_function_pointer(find_max_log_weight, types.float64(ARRAY_2D, INT, INT))
