"""A file's text without the pieces that are left out. Every line keeps its number."""

import ast
import copy
import io
import re
import tokenize
from collections.abc import Iterator

from kerneltui.problem.editing import Edit, edited, replacing
from kerneltui.problem.sharing.pieces import STAR, Branching, Importing, Piece, blocks_of
from kerneltui.problem.sharing.reach import Reach
from kerneltui.records.text import is_secret_name


def trimmed(reach: Reach, file: str, text: str) -> str:
    return _Trimmer(reach, file, text).text()


def without_private_methods(reach: Reach, file: str, text: str) -> str:
    edits: list[Edit] = []
    for piece in filter(reach.kept.__contains__, reach.program.pieces[file]):
        for method in reach.private_methods(piece):
            start, end = (_rows(method)[0], method.col_offset), _rows(method)[-1]
            width = len(text.split("\n")[end - 1].encode())  # with any comment
            edits.append((start, (end, width), "pass" + "\n" * (end - start[0])))
    return edited(text, edits) if edits else text


def same_lines(node: ast.stmt | ast.expr, text: str) -> Edit:
    """Puts `text` in its place, on as many lines."""
    breaks = "\n" * ((node.end_lineno or node.lineno) - node.lineno)
    return replacing(
        node, f"({text}{breaks})" if breaks and isinstance(node, ast.expr) else text + breaks
    )


def _rows(node: ast.stmt | ast.expr) -> range:
    first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
    return range(first, (node.end_lineno or first) + 1)


class _Trimmer:
    def __init__(self, reach: Reach, file: str, text: str) -> None:
        self._reach, self._file, self._text = reach, file, text
        self._lines = text.split("\n")
        self._is_main = file in reach.mains
        self._pieces: dict[ast.stmt, list[Piece]] = {}
        for piece in reach.program.pieces[file]:
            self._pieces.setdefault(piece.statement, []).append(piece)
        self._dropped: set[int] = set()  # lines
        self._inner: set[int] = set()  # the lines of kept functions and classes
        self._starts: set[int] = set()

    def text(self) -> str:
        tree = self._reach.program.trees[self._file]
        edits = list(self._block(tree.body, is_top=True))
        lines = edited(self._text, edits).split("\n")
        whole = "\n".join(lines)
        for row, column in self._unwanted_comments(whole):
            lines[row - 1] = lines[row - 1][:column].rstrip()
        for row in self._dropped:
            lines[row - 1] = lines[row - 1].rstrip()
        result = "\n".join(lines)
        return self._text if result == self._text else result.rstrip() + "\n"

    def _block(self, body: list[ast.stmt], is_top: bool = False) -> Iterator[Edit]:
        needs_pass = not is_top and not any(map(self._is_kept, body))
        for statement in body:
            if self._is_kept(statement):
                yield from self._kept(statement)
                continue
            first, last = _rows(statement)[0], _rows(statement)[-1]
            shares_a_line = any(
                other is not statement and other.lineno <= last and (other.end_lineno or 0) >= first
                for other in body
                if self._is_kept(other)
            )
            is_elif = self._lines[first - 1].lstrip().startswith("elif")
            filler = "pass" if shares_a_line or (needs_pass and not is_elif) else ""
            needs_pass = False
            end = statement.end_col_offset or 0
            if not shares_a_line and (
                rest := re.match(rb"[ \t]*;[ \t]*", self._lines[last - 1].encode()[end:])
            ):
                end += rest.end()
            self._dropped.update(range(first, last + 1))
            yield (first, statement.col_offset), (last, end), filler + "\n" * (last - first)

    def _is_kept(self, statement: ast.stmt) -> bool:
        if isinstance(statement, Branching):
            return any(self._is_kept(inner) for block in blocks_of(statement) for inner in block)
        tree = self._reach.program.trees[self._file]
        if self._is_main and statement is tree.body[0] and ast.get_docstring(tree) is not None:
            return True
        pieces = self._pieces.get(statement, [])
        return self._is_export_list(statement) or any(
            piece in self._reach.kept
            or (isinstance(piece.node, ast.alias) and self._reach.must_run(piece))
            for piece in pieces
        )

    def _is_export_list(self, statement: ast.stmt) -> bool:
        """It decides what `import *` brings."""
        match statement:
            case ast.Assign(targets=[ast.Name("__all__")], value=ast.List() | ast.Tuple()):
                return any(STAR in piece.binds for piece in self._reach.kept)
        return False

    def _kept(self, statement: ast.stmt) -> Iterator[Edit]:
        reach, pieces = self._reach, self._pieces.get(statement, [])
        self._starts.add(_rows(statement)[0])
        if isinstance(statement, Branching):
            for block in filter(None, blocks_of(statement)):
                yield from self._block(block)
        elif isinstance(statement, Importing):
            yield from self._import(statement, pieces)
        elif self._is_export_list(statement) and pieces[0] not in reach.kept:
            names = ast.walk(statement)
            used = [
                n.value
                for n in names
                if isinstance(n, ast.Constant) and reach.is_used(self._file, str(n.value))
            ]
            yield same_lines(statement, f"__all__ = {used}")
        else:
            unread = [v for p in pieces if p in reach.kept for v in reach.unread_values(p)]
            outermost = {
                v for v in unread if not any(v in ast.walk(o) for o in unread if o is not v)
            }
            yield from (same_lines(value, '""') for value in outermost)
            unused = [
                p.node for p in pieces if p not in reach.kept and isinstance(p.node, ast.expr)
            ]
            yield from (same_lines(value, "None") for value in unused)
            for value in (*outermost, *unused):
                self._dropped.update(_rows(value))
            for node in ast.walk(statement):
                if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                    self._inner.update(_rows(node))
            if self._is_main:
                self._inner.update(_rows(statement))

    def _import(self, statement: Importing, pieces: list[Piece]) -> Iterator[Edit]:
        reach, shorter = self._reach, copy.copy(statement)
        shorter.names = []
        for alias, piece in zip(statement.names, pieces, strict=True):
            if piece in reach.kept:
                shorter.names.append(alias)
            elif reach.must_run(piece):
                run = reach.program.files_of(self._file, statement, alias)
                holder = reach.program.files_of(self._file, statement, ast.alias(STAR))
                if isinstance(statement, ast.Import) or run != holder:  # it names a module
                    shorter.names.append(alias)
                elif not any(other in reach.kept for other in pieces):
                    shorter.names = [ast.alias("__name__", "_")]  # runs the file, and takes nothing
        if ast.dump(shorter) != ast.dump(statement):
            self._dropped.update(_rows(statement))
            yield same_lines(statement, ast.unparse(shorter))

    def _unwanted_comments(self, text: str) -> Iterator[tuple[int, int]]:
        """Those stay that are in a kept function or, in the main file, right above what is kept."""
        tokens = tokenize.generate_tokens(io.StringIO(text).readline)
        comments = {t.start[0]: t for t in tokens if t.type == tokenize.COMMENT}
        alone = {row for row, t in comments.items() if not t.line[: t.start[1]].strip()}
        above: set[int] = set()
        for start in self._starts if self._is_main else ():
            top = start
            while top - 1 in alone:
                top -= 1
            if top - 1 not in self._dropped:
                above.update(range(top, start + 1))
        for row, token in comments.items():
            is_beside_kept = row in self._inner or row in above
            gives_a_key = any(
                map(is_secret_name, re.findall(r"(\w+)\s*[:=]\s*\S{8}", token.string))
            )
            if row in self._dropped or gives_a_key or not is_beside_kept:
                yield token.start
