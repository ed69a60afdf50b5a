"""Where entries are kept: with the product, in the user's data, in a team's folder or in a file."""

import functools
import os
import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from kerneltui.engine.bank.entry import BankEntry, Signature
from kerneltui.plan import limits
from kerneltui.records.base import digest
from kerneltui.records.errors import UserError
from kerneltui.records.files import decode, draft_in, read_bytes, unwritable, write_whole
from kerneltui.records.measurement import JUDGE_VERSION
from kerneltui.records.paths import bundled_kernels, data_dir
from kerneltui.records.search import BANK
from kerneltui.records.text import one_line, plain_rule, printable, redact

BUNDLED_SIGNATURES = Path(__file__).parent.with_name("bundled_signatures.json")
_LARGEST_ENTRY = 16 * limits.SOURCE_BYTES
_LONGEST_LABEL = 200


@dataclass
class Bank:
    """Entries, oldest first, and a sentence on each one that could not be read."""

    entries: list[BankEntry] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    def find(self, name: str) -> BankEntry:
        for entry in self.entries:
            if entry.name == name:
                return entry
        raise UserError(f"The bank has no kernel named {name}. `kerneltui bank` lists them.")


def read_bank(team: Path | None = None) -> Bank:
    """The bundled entries, the user's, and those of a team's folder, which are named team/NAME."""
    bank = Bank([*_bundled_entries()])
    bank.entries += (entry for _, entry in _read_folder(_own_folder(), bank.skipped))
    if team:
        if not os.path.isdir(team):  # noqa: PTH112 - never raises
            bank.skipped.append(f"Skipped the team's bank: there is no folder {team}.")
        keys, names = {e.key for e in bank.entries}, {e.name for e in bank.entries}
        for _, entry in _read_folder(team, bank.skipped):
            if entry.key not in keys:
                keys.add(entry.key)
                bank.entries.append(_foreign(entry, f"team/{entry.name}", str(team), names))
    return bank


def own_entry(name: str) -> BankEntry | None:
    """Reads no other."""
    with suppress(UserError):
        return _read_entry(_path_of(name))
    return None


def check_name(name: str, source: str, replace: bool) -> None:
    """Raises UserError if keeping this kernel under that name would lose another."""
    if any(entry.name == name for entry in _bundled_entries()):
        raise UserError(f"{name} is the name of a bundled kernel. Choose another --name.")
    if replace or not _path_of(name).exists():
        return
    if not (entry := own_entry(name)) or entry.source != source or entry.tuned:
        raise UserError(
            f"The bank has another kernel named {name}. Choose another --name, or pass "
            "--force to replace it."
        )


def add_entry(entry: BankEntry, *, replace: bool = False) -> None:
    check_name(entry.name, entry.source, replace)
    write_whole(_path_of(entry.name), entry.model_dump_json())


def remove_entry(bank: Bank, name: str) -> None:
    entry = bank.find(name)
    if entry.bundled:
        raise UserError(f"{name} ships with kerneltui. Pass --no-bank to search without it.")
    paths = [path for path, own in _read_folder(_own_folder(), []) if own.name == name]
    if not paths:
        raise UserError(
            f"{name} is the team's. To remove it for everyone, delete the file in "
            f"{entry.taken_from} whose name has {entry.key[:12]}."
        )
    for path in paths:
        path.unlink(missing_ok=True)


def export_entries(entries: Iterable[BankEntry], path: Path) -> None:
    """One on each line, so that damage costs only the entries that it touches."""
    write_whole(path, "".join(f"{_outgoing(entry)}\n" for entry in entries), private=False)


def import_entries(path: Path) -> tuple[Bank, int]:
    """From an export or a folder. Returns what was added, and how many the bank had already."""
    added, own, known = Bank(), read_bank().entries, 0
    if path.is_dir():
        found = [entry for _, entry in _read_folder(path, added.skipped)]
    else:
        found = [*_read_lines(path, added.skipped)]
    if not found:
        cause = f" {added.skipped[0]}" if added.skipped else ""
        raise UserError(f"{path} holds no kernel as `kerneltui bank export` writes them.{cause}")
    keys, names = {entry.key for entry in own}, {entry.name for entry in own}
    for entry in found:
        if entry.key in keys:
            known += 1
            continue
        keys.add(entry.key)
        if _path_of(entry.name).exists():  # perhaps a file that this release cannot read
            names.add(entry.name)
        added.entries.append(_foreign(entry, entry.name, path.resolve().name, names))
        add_entry(added.entries[-1])
    return added, known


def share_entry(entry: BankEntry, folder: Path) -> bool:
    """Whether it was new there. Each file gets a name of its own, so writers need no lock."""
    if not folder.is_dir():  # made here, it could hide that a share is not mounted
        raise UserError(f"There is no folder {folder} for the team's bank. Mount or create it.")
    text = _outgoing(entry)
    key = BankEntry.model_validate_json(text).key
    for path in folder.glob(f"*-{key[:12]}-*.json"):
        with suppress(UserError):
            if _read_entry(path).key == key:
                return False
    stem = re.sub(r"\W+", "_", entry.name, flags=re.ASCII)[:80]
    try:
        with draft_in(folder) as draft:
            with draft.open("wb") as file:
                file.write(text.encode())
                file.flush()
                os.fsync(file.fileno())
            with suppress(PermissionError):  # some shares have no modes
                draft.chmod(0o644)  # the folder's permissions say who is in the team
            draft.rename(folder / f"{stem}-{key[:12]}-{secrets.token_hex(6)}.json")
    except OSError as error:
        raise unwritable(folder, error.strerror) from error
    return True


def _outgoing(entry: BankEntry) -> str:
    return redact(entry.model_dump_json(exclude={"taken_from"}))


def _foreign(entry: BankEntry, name: str, place: str, taken: set[str]) -> BankEntry:
    """Marked as someone else's whatever it claims, under a name that it adds to `taken`."""
    labels = {"name": name, "author": entry.author, "note": entry.note, "device": entry.device}
    labels = {key: one_line(printable(text), _LONGEST_LABEL) for key, text in labels.items()}
    while labels["name"] in taken or not labels["name"]:
        labels["name"] += f"@{entry.key[:6]}"
    taken.add(labels["name"])
    return entry.model_copy(update={**labels, "taken_from": place or "/"})


@functools.cache
def _bundled_entries() -> tuple[BankEntry, ...]:
    signatures = TypeAdapter(dict[str, Signature]).validate_json(BUNDLED_SIGNATURES.read_bytes())
    return tuple(
        BankEntry(
            name=f"{folder}/{path.stem}",
            source=path.read_text(encoding="utf-8"),
            signature=signature,
            author=BANK,
            judge_version=JUDGE_VERSION,
        )
        for folder, signature in signatures.items()
        for path in sorted((bundled_kernels() / folder).glob("*.cu"))
    )


def _own_folder() -> Path:
    return data_dir() / "bank"


def _path_of(name: str) -> Path:
    return _own_folder() / f"{digest(name)}.json"


def _read_folder(folder: Path, skipped: list[str]) -> list[tuple[Path, BankEntry]]:
    found = []
    try:
        paths = [path for path in folder.iterdir() if path.match("[!.]*.json")]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        skipped.append(f"Skipped {folder}: {error.strerror}.")
        return []
    for path in sorted(paths):
        try:
            found.append((path.stat().st_mtime, path, _read_entry(path)))
        except OSError as error:
            skipped.append(f"Skipped {path}: {error.strerror}.")
        except UserError as error:
            skipped.append(f"Skipped a kernel of the bank. {error}")
    return [(path, entry) for _, path, entry in sorted(found)]


def _read_entry(path: Path) -> BankEntry:
    if not path.is_file():  # a pipe would never answer
        raise UserError(f"{path} is not a file.")
    return _parsed(decode(read_bytes(path, _LARGEST_ENTRY), path), str(path))


def _read_lines(path: Path, skipped: list[str]) -> Iterator[BankEntry]:
    for number, line in enumerate(decode(read_bytes(path), path, "replace").split("\n"), 1):
        try:
            if line.strip():
                yield _parsed(line, f"{path}, line {number}")
        except UserError as error:
            skipped.append(f"Skipped a kernel of the bank. {error}")


def _parsed(text: str, place: str) -> BankEntry:
    try:
        return BankEntry.model_validate_json(text)
    except ValidationError as error:
        fault, *_ = faults = error.errors()
        if all(each["type"] == "extra_forbidden" for each in faults):
            raise UserError(f"{place} is from a newer release of kerneltui.") from None
        cause = ": ".join([*map(str, fault["loc"][-1:]), plain_rule(fault["msg"])])
        raise UserError(f"{place} is damaged ({one_line(cause, _LONGEST_LABEL)}).") from None
