"""Weight rules for beliefs, and the learned powers of sensors' likelihoods."""
