"""A second build of a candidate for a GPU, which checks its addresses and shakes its schedule."""
