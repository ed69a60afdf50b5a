"""Turning a kernel that was judged on a GPU into a package that needs only torch."""
