"""FlashInfer-Trace and SOL-ExecBench definitions, written out as ordinary problem files."""
