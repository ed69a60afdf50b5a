"""What `--set NAME=TEXT` did to the reference's constants."""


def overridden(name: str, text: str, namespace: dict[str, object]) -> object:
    """A string needs no quotes, and a whole number stays an int."""
    old = namespace.get(name)
    if isinstance(old, str) and text[0] not in "'\"":
        return text
    new = eval(text, dict(namespace))
    return int(new) if type(old) is int and isinstance(new, float) and new.is_integer() else new
