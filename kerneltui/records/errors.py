"""The error that users are meant to read."""


class UserError(Exception):
    """Bad input or a missing tool. The message names the cause and the fix; no traceback."""
