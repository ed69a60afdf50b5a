"""The engine: rounds, seeds, tuning, the bank and prompts."""
