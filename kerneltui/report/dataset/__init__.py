"""Sessions as training data, in JSON Lines. None of a session's code is run."""
