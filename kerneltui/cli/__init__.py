"""The `kerneltui` command."""
