"""What the user chose for a session on this machine: where it runs, and what it may do.

The emulator turns a candidate into host code. These choices are kept with the user's own data,
never in the session's folder, so a session that is copied from elsewhere brings none of them.
What a folder's settings file or a session asks for is compared with what the user has granted.
"""

import functools
import socket
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from kerneltui.engine.budget import DEFAULT_CAP_USD
from kerneltui.judge.cluster.address import cluster_of
from kerneltui.llm.endpoint import server_key_variable, servers_of
from kerneltui.llm.prices import tariff_of
from kerneltui.llm.specs import is_command
from kerneltui.records.base import Record, digest
from kerneltui.records.files import write_whole
from kerneltui.records.paths import bundled_kernels, data_dir
from kerneltui.records.settings import Price, Settings

AUTO = "auto"
CPU = "cpu"


class Grants(Record):
    """What some settings ask for, or what the user has agreed to."""

    servers: frozenset[tuple[str, str]] = frozenset()  # each name, which picks the key, and address
    commands: frozenset[str] = frozenset()  # their specs
    prices: frozenset[tuple[str, Price]] = frozenset()  # a low one would void the cap in dollars
    team_banks: frozenset[str] = frozenset()
    usd: float | None = None
    tokens: int | None = None

    @classmethod
    def of(cls, settings: Settings, *more_models: str) -> Self:
        return cls(
            servers=frozenset(servers_of(settings).items()),
            commands=frozenset(filter(is_command, (*settings.models, *more_models))),
            prices=frozenset(settings.prices.items()),
            team_banks=frozenset(filter(None, [settings.team_bank])),
            usd=settings.budget_usd,
            tokens=settings.budget_tokens,
        )

    @classmethod
    def to_call(cls, spec: str, settings: Settings) -> Self:
        """The part of the settings that a call to this model would use."""
        whole, provider = cls.of(settings), spec.partition(":")[0]
        is_paid = tariff_of(spec, settings).is_paid
        return cls(
            servers=frozenset(server for server in whole.servers if server[0] == provider),
            commands=frozenset(filter(is_command, [spec])),
            prices=frozenset(price for price in whole.prices if price[0] in (spec, provider)),
            usd=whole.usd if is_paid else None,
            tokens=whole.tokens if is_paid else None,
        )

    def __or__(self, other: "Grants") -> "Grants":
        return Grants(
            servers=self.servers | other.servers,
            commands=self.commands | other.commands,
            prices=self.prices | other.prices,
            team_banks=self.team_banks | other.team_banks,
            usd=max((usd for usd in (self.usd, other.usd) if usd is not None), default=None),
            tokens=max((n for n in (self.tokens, other.tokens) if n is not None), default=None),
        )

    def beyond(self, granted: "Grants") -> list[str]:
        """Each thing that is asked for and not granted, worded to follow "it would"."""
        wishes = [
            f"send your code, and any key in {server_key_variable(name)}, to {address}"
            for name, address in sorted(self.servers - granted.servers)
        ]
        wishes += [
            f"run the command {spec.partition(':')[2]!r}"
            for spec in sorted(self.commands - granted.commands)
        ]
        wishes += [
            f"count {spec} at ${price[0]:g} and ${price[1]:g} for a million tokens"
            for spec, price in sorted(self.prices - granted.prices)
        ]
        wishes += [
            f"copy your winning kernels to {folder}, and judge those that it holds"
            for folder in sorted(self.team_banks - granted.team_banks)
        ]
        if (self.usd or 0) > (DEFAULT_CAP_USD if granted.usd is None else granted.usd):
            wishes.append(f"spend up to ${self.usd:,.2f}")
        # Beside a cap in dollars, a first cap in tokens can only lower the bill.
        only_narrows = self.usd is not None and granted.tokens is None
        if (self.tokens or 0) > (granted.tokens or 0) and not only_narrows:
            wishes.append(f"spend up to {self.tokens:,} tokens")
        return wishes


class _Choices(Record):
    devices: dict[str, str] = {}  # by host, since a home folder may be shared
    clusters: dict[str, str | None] = {}  # by host: the address of --ray
    sources: frozenset[str] = frozenset()  # digests of files that the user named or edited
    grants: Grants = Grants()


class Consent:
    """The user's choices for one session on this machine."""

    def __init__(self, session_id: str, folder: Path) -> None:
        name = digest(session_id, bytes(folder.resolve()))
        self._path = data_dir() / "consent" / f"{name}.json"

    @property
    def device(self) -> str:
        """Choosing `cpu` is the consent to emulate every candidate."""
        return self._read().devices.get(socket.gethostname(), AUTO)

    def choose_device(self, device: str) -> None:
        if device == self.device:
            return
        self._change(devices={**self._read().devices, socket.gethostname(): device})

    @property
    def ray(self) -> str | None:
        """The cluster that may be sent this session's problem and kernels."""
        return self._read().clusters.get(socket.gethostname())

    def choose_ray(self, address: str | None) -> None:
        if (cluster := cluster_of(address)) != self.ray:
            self._change(clusters={**self._read().clusters, socket.gethostname(): cluster})

    @property
    def grants(self) -> Grants:
        return self._read().grants

    def grant(self, grants: Grants) -> None:
        self._change(grants=self.grants | grants)

    def agree_to(self, settings: Settings) -> None:
        """Those that the user has just made a session with."""
        self.choose_device(settings.device)
        self.choose_ray(settings.ray)
        self.grant(Grants.of(settings))

    def withdraw_grants(self) -> None:
        self._change(grants=Grants())

    def trust(self, *sources: str) -> None:
        named = {digest(source) for source in sources} - _bundled()
        self._change(sources=self._read().sources | named)

    def may_emulate(self, source: str) -> bool:
        """Takes the text, because a digest in a copied store could name any text at all."""
        name = digest(source)
        return name in _bundled() or name in self._read().sources or self.device == CPU

    def _read(self) -> _Choices:
        try:
            return _Choices.model_validate_json(self._path.read_bytes())
        except (OSError, ValidationError):
            return _Choices()

    def _change(self, **changes: object) -> None:
        earlier = self._read()
        if (choices := earlier.model_copy(update=changes)) != earlier:
            write_whole(self._path, choices.model_dump_json())


@functools.cache
def _bundled() -> frozenset[str]:
    files = bundled_kernels().rglob("*.cu")
    return frozenset(digest(path.read_text(encoding="utf-8")) for path in files)
