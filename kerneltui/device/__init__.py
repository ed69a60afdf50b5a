"""Where kernels run: a CUDA card, or the emulator."""
