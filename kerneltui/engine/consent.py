"""What the user chose for a session on this machine: where it runs, and what it may do.

The emulator turns a candidate into host code. These choices are kept with the user's own data,
never in the session's folder, so a session that is copied from elsewhere brings none of them.
"""

import functools
import socket
from pathlib import Path

from pydantic import ValidationError

from kerneltui.engine.grants import Grants
from kerneltui.judge.cluster.address import cluster_of
from kerneltui.records.base import Record, digest
from kerneltui.records.files import write_whole
from kerneltui.records.paths import bundled_kernels, data_dir

AUTO = "auto"
CPU = "cpu"


class _Choices(Record):
    devices: dict[str, str] = {}  # by host, since a home folder may be shared
    clusters: dict[str, str | None] = {}  # by host: the address of --ray
    sources: frozenset[str] = frozenset()  # digests of files that the user named or edited
    grants: Grants = Grants()


class Consent:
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
    files = bundled_kernels().glob("*/*.cu")
    return frozenset(digest(path.read_text(encoding="utf-8")) for path in files)
