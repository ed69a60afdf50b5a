"""A session's folder: its SQLite file, the engine's lease and the inbox."""
