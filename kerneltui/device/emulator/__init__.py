"""Runs a candidate on the CPU: the host's C++ compiler builds it, and its threads are fibers."""
