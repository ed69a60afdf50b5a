"""Writing a problem file from a live module or function, and finding a model's slow parts."""
