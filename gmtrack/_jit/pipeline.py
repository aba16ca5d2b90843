"""The compiler pipeline for kernels that only other kernels call.

By default, numba optimizes each function and generates its machine code, and then repeats both for the copy
that it links into each caller. Only those copies run, so this pipeline skips the first pass, which is a fifth
of the total compilation time.
"""

from typing import Any

from numba.core import codegen, compiler

# numba does not annotate these classes.
_JITCodeLibrary: Any = codegen.JITCodeLibrary
_Compiler: Any = compiler.Compiler


class _LinkOnlyLibrary(_JITCodeLibrary):  # type: ignore[misc]
    """The LLVM IR of one function, which its callers link in."""

    def _optimize_final_module(self) -> None:
        """Do nothing, since each caller optimizes its copy."""

    def _finalize_final_module(self) -> None:
        """Finalize the module so that it can be linked into callers, without generating machine code."""
        self._finalized = True
        self._get_module_for_linking()  # caches the callers' copy before the linkage changes
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"  # LLVM generates no machine code for these
        super()._finalize_final_module()


class InnerCompiler(_Compiler):  # type: ignore[misc]
    """A `pipeline_class` whose result has no standalone machine code, and so no function pointer."""

    def compile_extra(self, function: Any) -> Any:
        """Compile `function` into a `_LinkOnlyLibrary`. This overrides numba's entry point."""
        self.state.library = _LinkOnlyLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)
