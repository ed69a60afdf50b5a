"""A candidate file: its plan, the plan's expressions, and its compilation."""
