"""Cutting a problem's files down to what it uses, before they leave the machine."""
