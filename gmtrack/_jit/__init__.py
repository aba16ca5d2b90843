"""Compiling and caching kernels. This is the only package that uses numba's internals or llvmlite."""
