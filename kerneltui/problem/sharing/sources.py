"""A problem or a solution with only the definitions that it uses."""

import ast
import functools
import io
import json
import re
import tokenize
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import TypeVar

from kerneltui.problem.constants import emulator_shapes
from kerneltui.problem.editing import edited
from kerneltui.problem.sharing.fields import Text, unread_texts
from kerneltui.problem.sharing.pieces import Program, Reference
from kerneltui.problem.sharing.private import private_strings, with_strings_hidden
from kerneltui.problem.sharing.reach import Reach
from kerneltui.problem.sharing.trimming import same_lines, trimmed, without_private_methods
from kerneltui.problem.source import parse_python
from kerneltui.records.base import digest
from kerneltui.records.errors import UserError
from kerneltui.records.problem import ProblemSource, PythonSource
from kerneltui.records.text import HIDDEN, clipped, fenced, format_some

Source = TypeVar("Source", bound=PythonSource)
Files = tuple[tuple[str, str], ...]

# All that kerneltui reads from a problem's file.
ENTRY_POINTS = (
    *("Model", "get_inputs", "get_init_inputs", "get_input_kinds", "get_exact_output"),
    *("REPLACE_INPUT_KINDS", "STRICT_FLOAT32", "CAPTURED_INPUTS", "EMULATOR_SHAPES"),
    *("DYNAMIC", "DYNAMIC_SIZES", "DYNAMIC_BOUND", "DYNAMIC_LISTED_ONLY", "DYNAMIC_SHAPES"),
)
MAX_BLOCK_CHARS = 60_000  # in a prompt
UNREAD = "[unread]"  # sessions hold it in the place of a string, so it cannot change
_MOST_LISTED = 6
_MOST_BYTES = 16  # of a literal; a longer one is data, such as a stored tensor


def used_part(source: Source, baseline: PythonSource | None = None) -> Source:
    """It runs as the whole does, and its lines keep their numbers.

    A problem keeps what its `baseline` uses of the files that they share.
    """
    files = (
        _trimmed(source, baseline) if baseline and _agree(source, baseline) else _trimmed(source)
    )
    return source.model_copy(update={"files": {n: files[n] for n in source.files if n in files}})


def used_by_its_run(model: ProblemSource) -> ProblemSource:
    """A whole model's file, where `run` is the real call."""
    files = _cached(tuple(model.files.items()), ((model.main, (*_roots(model), "run")),))
    return model.model_copy(update={"files": dict(files)})


def maybe_unread(used: ProblemSource) -> set[Text]:
    return _unread(used_part(used)).keys() - _left_out(used)


async def read_part(
    used: ProblemSource,
    baseline: PythonSource | None,
    trace_digest: Callable[[ProblemSource], Awaitable[object]],
) -> ProblemSource:
    """Without the text that it stores, as in a config object, and never reads.

    A string goes if no code leads to a read of it, and the `trace_digest` stays the same.
    """
    found = maybe_unread(used)
    if baseline:
        own = used_part(baseline)
        together = unread_texts(own.files | used.files, [*_roots(used), *_roots(own)])
        found &= together.keys()
    if not found:
        return used
    expected, gone, waiting = await trace_digest(used), list[Text](), [sorted(found)]
    while waiting:
        texts = waiting.pop()
        with suppress(UserError):
            if await trace_digest(_without(used, [*gone, *texts])) == expected:
                gone += texts
                continue
        if half := len(texts) // 2:
            waiting += [texts[:half], texts[half:]]
    return _without(used, gone)


def used_beside(solution: PythonSource, problem: ProblemSource) -> PythonSource:
    """With the problem's own copy of each file that they share, if that has all that it uses.

    They then run on the same modules, with the same classes and the same `--set`.
    """
    own = _without(used_part(solution), _left_out(problem))
    shared = {name: problem.files[name] for name in own.files if name in problem.files}
    shared.pop(own.main, None)
    joined = own.model_copy(update={"files": own.files | shared})
    with suppress(UserError):
        if _code(used_part(joined).files) == _code(own.files):
            return joined
    return own


def shown_part(source: Source) -> Source:
    """To be read and not run: without gaps, unread text, or what looks like a credential."""
    try:
        files = _shown_files(tuple(used_part(source).files.items()), tuple(_roots(source)))
    except UserError:  # a session's files were Python when it was made, though maybe a newer one
        files = {source.main: "# Left out: this Python cannot tell which parts are used.\n"}
    return source.model_copy(update={"files": files})


def shown_prompt(prompt: str, sources: Iterable[PythonSource]) -> str:
    """A stored prompt may hold whole files, or as much of one as a prompt has room for."""
    for source in sources:
        shown = shown_part(source).files
        for name, text in source.files.items():
            old, new = (code_block(each) for each in (text, shown.get(name, "# Not used.")))
            prompt = prompt.replace(old, new)
    return prompt


def code_block(text: str, language: str = "python") -> str:
    return fenced(clipped(text.rstrip(), MAX_BLOCK_CHARS), language)


def without_gaps(text: str) -> str:
    tokens = tokenize.generate_tokens(io.StringIO(text).readline)
    blank = {t.start[0] for t in tokens if t.type == tokenize.NL and not t.line.strip()}
    lines = enumerate(text.split("\n"), start=1)
    kept = (line for row, line in lines if not blank >= {row, row - 1, row - 2})
    return "\n".join(kept).lstrip("\n")


def is_same_code(one: PythonSource, other: PythonSource) -> bool:
    return _code(one.files) == _code(other.files)


def is_stored_as(problem: ProblemSource, stored: ProblemSource) -> bool:
    """Whether a session's problem is this one, whatever text the session has left out."""
    return fingerprint(_without(used_part(problem), _left_out(stored))) == fingerprint(stored)


def fingerprint(problem: ProblemSource) -> str:
    """The same for two problems whose used code and flags are the same."""
    code = sorted(_code(used_part(problem).files).items())
    flags = problem.model_dump(exclude={"files", "name"})
    return digest(json.dumps([code, flags], sort_keys=True))


def sharing_notice(*sources: PythonSource | None) -> str:
    """Which files contribute to prompts, reports and exports."""
    listed: dict[str, list[str]] = {}
    private: list[str] = []
    with suppress(UserError):
        for source in (used_part(source) for source in sources if source):
            for name, text in source.files.items():
                names, secrets = _contents(name, text)
                is_listed = names and name != source.main
                listed[name] = [*listed.get(name, ()), *(names if is_listed else ())]
                private += [f"{secret or 'a string'} in {name}" for secret in secrets]
    files = [f"{name} ({_listed(names)})" if names else name for name, names in listed.items()]
    sentences = []
    if len(listed) > 1:
        sentences.append(
            f"Only the used definitions of these files are shared: {'; '.join(files)}."
        )
    if private:
        sentences.append(
            f"Used code holds what looks like a credential: {_listed(private)}. Prompts, reports "
            "and data sets hide it, but a session, an export and a Ray cluster get it, to run."
        )
    return " ".join(sentences)


def _unread(source: PythonSource) -> dict[Text, list[ast.expr]]:
    return unread_texts(source.files, _roots(source))


def _left_out(source: PythonSource) -> set[Text]:
    if not any(UNREAD in text for text in source.files.values()):
        return set()
    found = _unread(source).items()
    return {text for text, nodes in found if getattr(nodes[0], "value", None) == UNREAD}


def _without(source: Source, texts: Collection[Text]) -> Source:
    """Those of the texts stay that this source reads."""
    found = _unread(source) if texts else {}
    files = _blanked(source.files, {text: found[text] for text in texts if text in found})
    return source.model_copy(update={"files": files})


def _blanked(files: Mapping[str, str], found: Mapping[Text, list[ast.expr]]) -> dict[str, str]:
    def blanked(name: str) -> str:
        nodes = {node for text in found if text.file == name for node in found[text]}
        nodes -= {part for node in nodes for part in ast.walk(node) if part is not node}
        return edited(files[name], [same_lines(node, f'"{UNREAD}"') for node in nodes])

    return {**files, **{name: blanked(name) for name in {text.file for text in found}}}


def defined_names(source: PythonSource) -> str:
    """Each file with what it defines."""
    defined = {name: _contents(name, text)[0] for name, text in source.files.items()}
    return "; ".join(
        f"{file} ({_listed([name for name in names if name != '__all__'])})"
        for file, names in defined.items()
    )


def _agree(one: PythonSource, other: PythonSource) -> bool:
    return all(other.files.get(name, text) == text for name, text in one.files.items())


def _trimmed(*sources: PythonSource) -> Mapping[str, str]:
    files = {name: text for source in sources for name, text in source.files.items()}
    roots = tuple((source.main, tuple(_roots(source))) for source in sources)
    return _cached(tuple(files.items()), roots)


@functools.lru_cache(maxsize=32)  # each prompt asks
def _cached(files: Files, roots: tuple[tuple[str, tuple[str, ...]], ...]) -> Mapping[str, str]:
    references = [Reference(main, name) for main, names in roots for name in names]
    reach = Reach(Program(dict(files)), (main for main, _ in roots), references)
    fewer = tuple((name, without_private_methods(reach, name, text)) for name, text in files)
    if fewer != files:
        return _cached(fewer, roots)
    return {name: trimmed(reach, name, text) for name, text in files if name in reach.files}


def _roots(source: PythonSource) -> Iterator[str]:
    """`__all__` lets a file name what it looks up in a way that cannot be followed."""
    yield "__all__"
    if declared := re.search(r"^__all__\b[^=]*=\s*[\[(]([^\])]*)", source.text, re.M):
        yield from re.findall(r"\w+", declared[1])
    if not isinstance(source, ProblemSource):
        yield "ModelNew"
        return
    yield from (*ENTRY_POINTS, *source.overrides)
    yield from re.findall(r"\w+", " ".join(source.overrides.values()))
    if source.dynamic:
        yield from source.dynamic.names
    with suppress(UserError):  # the judge says what is wrong with it
        yield from emulator_shapes(source)


def _code(files: Mapping[str, str]) -> dict[str, str]:
    return {name: ast.unparse(parse_python(text, name)) for name, text in files.items()}


@functools.lru_cache(maxsize=64)
def _shown_files(files: Files, roots: tuple[str, ...]) -> dict[str, str]:
    read = _blanked(dict(files), unread_texts(dict(files), roots, will_run=False))
    return {name: _shown(name, text) for name, text in read.items()}


def _shown(name: str, text: str) -> str:
    tree = parse_python(text, name)
    hidden = [same_lines(node, f'"{HIDDEN}"') for node in private_strings(tree)]
    constants = (node for node in ast.walk(tree) if isinstance(node, ast.Constant))
    data = (c for c in constants if isinstance(c.value, bytes) and c.value[_MOST_BYTES:])
    text = without_gaps(edited(text, [*hidden, *(same_lines(node, 'b"..."') for node in data)]))
    return with_strings_hidden(text) if "__global__" in text else text


@functools.lru_cache(maxsize=64)  # the workbench asks at each redraw
def _contents(name: str, text: str) -> tuple[list[str], list[str]]:
    """The names that it defines, and those of its credentials."""
    program = Program({name: text})
    own = (piece for piece in program.pieces[name] if not isinstance(piece.node, ast.alias))
    defined = [bound for piece in own for bound in sorted(piece.binds)]
    return defined, list(private_strings(program.trees[name]).values())


def _listed(names: list[str]) -> str:
    return format_some(list(dict.fromkeys(names)), _MOST_LISTED)
