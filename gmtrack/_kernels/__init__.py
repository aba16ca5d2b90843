"""Compiled numerical functions of arrays and scalars. `layout` describes how mixtures are stored."""
