"""What the user has typed and not yet sent. It is written at each key, so it outlives a terminal.

Drafts are plain files, which $EDITOR works on directly. They are kept with the user's own data: a
session that is copied from elsewhere cannot bring any.
"""

from collections.abc import Container
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple, cast, get_args

from kerneltui.records.base import digest
from kerneltui.records.errors import UserError
from kerneltui.records.files import write_whole
from kerneltui.records.paths import data_dir
from kerneltui.records.search import Category
from kerneltui.records.text import redact
from kerneltui.store.session import Session

Kind = Literal["idea", "new_idea", "hint", "note", "kernel", "reply"]
CATEGORIES: tuple[str, ...] = get_args(Category)


class DraftFile(NamedTuple):
    """One unsent text."""

    kind: Kind
    number: int  # the idea, candidate or call that it is about; 0 if none
    path: Path

    def read(self) -> str | None:
        try:
            return self.path.read_text("utf-8-sig", "replace")
        except OSError:
            return None

    def write(self, text: str) -> None:
        write_whole(self.path, redact(text))

    def discard(self) -> None:
        with suppress(OSError):
            self.path.unlink()


class Drafts:
    """The unsent texts of one session."""

    def __init__(self, session: Session) -> None:
        name = digest(session.origin.id, bytes(session.folder.resolve()))
        self._session = session
        self._folder = data_dir() / "drafts" / name
        self.unsent: list[DraftFile] = []  # oldest first
        self.look_again()

    def of(self, kind: Kind, number: int = 0) -> DraftFile:
        suffix = "cu" if kind == "kernel" else "md"
        return DraftFile(kind, number, self._folder / f"{kind}-{number}.{suffix}")

    def has(self, kind: Kind, number: int) -> bool:
        return any(draft[:2] == (kind, number) for draft in self.unsent)

    def look_again(self) -> None:
        found = []
        for path in self._folder.glob("*-*.*"):
            kind, _, number = path.stem.partition("-")
            if kind in get_args(Kind) and number.isdecimal():
                draft = self.of(cast(Kind, kind), int(number))
                # Not an editor's backup, nor one about something that a restored session lacks.
                others: dict[str, Container[int]] = {
                    "idea": self._session.ideas,
                    "reply": self._session.pending_calls,
                }
                about = others.get(kind, self._session.candidates)
                if draft.path == path and (draft.number in about or not draft.number):
                    found.append(draft)
        self.unsent = sorted(found, key=lambda draft: draft.path.stat().st_mtime)


def idea_as_text(title: str, category: str | None, hypothesis: str) -> str:
    """As its draft holds it, and $EDITOR shows it."""
    return f"title: {' '.join(title.split())}\ncategory: {category or ''}\n\n{hypothesis}"


def split_idea(text: str) -> tuple[str, str, str]:
    """Forgives a missing label, as an editor's user may have deleted one."""
    title, _, rest = text.lstrip("\n").partition("\n")
    category = ""
    if rest.startswith("category:"):
        category, _, rest = rest.removeprefix("category:").partition("\n")
    return title.removeprefix("title:").strip(), category.strip().lower(), rest.removeprefix("\n")


def parse_idea(text: str) -> tuple[str, Category | None, str]:
    title, category, hypothesis = split_idea(text)
    if not title:
        raise UserError("An idea needs a title.")
    if category not in (*CATEGORIES, "none", ""):
        raise UserError(f"'{category}' is not a category. Use {', '.join(CATEGORIES)}, or none.")
    return title, cast(Category, category) if category in CATEGORIES else None, hypothesis.strip()
