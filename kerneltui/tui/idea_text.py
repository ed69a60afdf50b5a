"""An idea as one text, for drafts and for $EDITOR: its title, its category, and then the rest."""

from typing import cast, get_args

from kerneltui.records.errors import UserError
from kerneltui.records.search import Category

CATEGORIES: tuple[str, ...] = get_args(Category)


def compose(title: str, category: str | None, hypothesis: str) -> str:
    return f"title: {' '.join(title.split())}\ncategory: {category or ''}\n\n{hypothesis}"


def split(text: str) -> tuple[str, str, str]:
    """Forgives a missing label, as an editor's user may have deleted one."""
    title, _, rest = text.lstrip("\n").partition("\n")
    category = ""
    if rest.startswith("category:"):
        category, _, rest = rest.removeprefix("category:").partition("\n")
    return title.removeprefix("title:").strip(), category.strip().lower(), rest.removeprefix("\n")


def parse(text: str) -> tuple[str, Category | None, str]:
    title, category, hypothesis = split(text)
    if not title:
        raise UserError("An idea needs a title.")
    if category not in (*CATEGORIES, "none", ""):
        raise UserError(f"'{category}' is not a category. Use {', '.join(CATEGORIES)}, or none.")
    return title, cast(Category, category) if category in CATEGORIES else None, hypothesis.strip()
