"""Pools, which combine several beliefs and their weights into one belief."""
