"""A2C that tunes its own hyper-parameters by differentiating through its update."""
