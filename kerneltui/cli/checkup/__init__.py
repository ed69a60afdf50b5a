"""The checks of `kerneltui doctor`."""
