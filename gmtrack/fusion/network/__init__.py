"""Decentralized filtering, in which each sensor's node exchanges beliefs only with its neighbors."""
