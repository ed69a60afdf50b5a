"""What `--ray` means."""

import re

from kerneltui.records.errors import UserError

OFF = "off"

# Nothing else may reach Ray: given "local" or nothing, it would start a cluster of its own.
_ADDRESS = re.compile(r"auto|(?:ray://)?([\w.-]+|\[[0-9a-fA-F:]+\]):([0-9]{1,5})", re.ASCII)


def check_address(address: str) -> None:
    match = _ADDRESS.fullmatch(address)
    if address != OFF and not (match and 0 < int(match[2] or 1) < 1 << 16):
        raise UserError(
            f"--ray {address} is not a cluster's address. Use HOST:6379 or auto on one of its "
            f"nodes, ray://HOST:10001 from outside, or {OFF}."
        )


def cluster_of(address: str | None) -> str | None:
    """None if the work is to stay on this machine."""
    if not address or address == OFF:
        return None
    check_address(address)
    return address


def host_and_port(address: str) -> tuple[str, int] | None:
    """None for `auto`, which Ray looks up on this machine."""
    match = _ADDRESS.fullmatch(address)
    return (match[1].strip("[]"), int(match[2])) if match and match[1] else None
