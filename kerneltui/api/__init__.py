"""The functions and types that `kerneltui` exports."""
