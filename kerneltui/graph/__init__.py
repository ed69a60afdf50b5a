"""Whole models: recording their graphs, cutting regions, and putting kernels back."""
