"""Keeps an older Inductor from hanging on a long chain of opaque operators, as kernels are."""

import torch


def shorten_operator_messages() -> None:
    """Before torch 2.13, it prints all that feeds an operator when it first meets that operator.

    The text is only for a log that is off, but it doubles with each layer of a model.
    """
    if torch.__version__ < "2.13":
        from torch._inductor.exc import OperatorIssue

        OperatorIssue.operator_str = staticmethod(lambda target, *_: f"  target: {target}")  # type: ignore[method-assign,assignment]
