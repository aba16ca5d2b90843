"""The rules of docs/architecture.md that import-linter cannot see."""

import ast
import subprocess
import sys

import pytest

from tests.pages import ROOT

PACKAGE = ROOT / "gmtrack"
PACKED = {"_packed", "_factors"}
LAYOUT = {"shape", "size", "ndim", "reshape", "ravel", "flatten", "flat", "T", "transpose", "take"}


def list_sources(*directories):
    return [path for directory in directories for path in sorted((PACKAGE / directory).rglob("*.py"))]


def is_packed(node, names):
    """Whether an expression is a packed array, a copy of one, or one of the `names` that hold one."""
    match node:
        case ast.Attribute(attr=attribute) if attribute in PACKED:
            return True
        case ast.Call(func=ast.Attribute(value=original, attr="copy")):
            return is_packed(original, names)
    return isinstance(node, ast.Name | ast.Attribute) and ast.unparse(node) in names


def find_packed_names(scope):
    """The variables and attributes to which a packed array is assigned in a function or a class."""
    names = set()
    for node in ast.walk(scope):
        if isinstance(node, ast.Assign) and is_packed(node.value, names):
            names.update(map(ast.unparse, node.targets))
    return names


def reads_layout(node, names):
    match node:
        case ast.Subscript(value=array):
            return is_packed(array, names)
        case ast.Attribute(value=array, attr=attribute) if attribute in LAYOUT:
            return is_packed(array, names)
        case ast.Call(func=function, args=[array, *_]):
            return ast.unparse(function).removeprefix("np.") in {"len", *LAYOUT} and is_packed(array, names)
    return False


def find_layout_reads(source):
    """The numbers of the lines that depend on where things lie in a packed array."""
    lines = set()
    for scope in ast.walk(ast.parse(source)):
        if isinstance(scope, ast.FunctionDef):
            names = find_packed_names(scope)
        elif isinstance(scope, ast.ClassDef | ast.Module):
            names = {name for name in find_packed_names(scope) if name.startswith("self.")}
        else:
            continue
        lines.update(node.lineno for node in ast.walk(scope) if reads_layout(node, names))
    return sorted(lines)


def test_only_the_kernels_and_the_mixture_package_read_the_packed_layout():
    paths = sorted(set(list_sources(".")) - set(list_sources("_kernels", "mixture")))
    violations = [
        f"{path.relative_to(ROOT)}:{n}" for path in paths for n in find_layout_reads(path.read_text("utf-8"))
    ]
    assert paths
    assert not violations


@pytest.mark.parametrize(
    "source",
    [
        "bank._packed[0]",
        "bank._packed[0] = 1",
        "noise._factors.shape",
        "p._packed.copy().reshape(-1)",
        "np.reshape(p._packed, -1)",
        "len(p._packed)",
        "def f(p):\n    rows = p._packed\n    return rows[3:]",
        "class C:\n    def f(self, p): self.rows = p._packed\n    def g(self): return self.rows.T",
    ],
)
def test_layout_access_is_detected(source):
    assert find_layout_reads(source)


def test_passing_a_packed_array_to_a_kernel_is_allowed():
    assert not find_layout_reads("kernel(bank._packed.copy(), noise._factors)[0]")


def test_command_line_imports_no_numerical_library_until_a_command_runs():
    code = "import sys, gmtrack.cli; print(*{'numba', 'matplotlib', 'pandas', 'scipy'} & sys.modules.keys())"
    assert not subprocess.check_output([sys.executable, "-c", code], text=True).strip()


def test_only_the_root_package_imports_its_lazy_exports():
    """import-linter does not follow them, so they could bypass the layers."""
    for path in list_sources("."):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            assert not (isinstance(node, ast.Import) and "gmtrack" in [alias.name for alias in node.names]), (
                path
            )
            if isinstance(node, ast.ImportFrom) and node.module == "gmtrack" and path.parent != PACKAGE:
                for name in {alias.name for alias in node.names} - {"__version__"}:
                    assert (PACKAGE / name).is_dir() or (PACKAGE / f"{name}.py").is_file(), (path, name)
