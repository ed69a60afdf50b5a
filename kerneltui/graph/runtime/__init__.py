"""Puts kernels into a compiled model. It is copied into exports, so it imports only torch."""
