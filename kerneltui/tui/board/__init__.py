"""The board: a row for each region of a model or problem of a suite, under the whole result."""
