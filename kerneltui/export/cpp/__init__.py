"""Exports that nvcc builds: a C++ header, and a KernelBench solution around it."""
