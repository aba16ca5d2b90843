"""Merging and pruning the components of a packed mixture."""
