"""Sessions as a report or as a dataset. None of their code is run."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from kerneltui.app.sessions import check_is_search, current_status, find_session
from kerneltui.problem.sharing.sources import sharing_notice
from kerneltui.records.choices import CodeShown, DatasetForm, ReportFormat
from kerneltui.report.dataset.lines import Dataset, dataset
from kerneltui.report.document import document
from kerneltui.report.html import as_html
from kerneltui.report.markdown import as_markdown
from kerneltui.report.search import Search
from kerneltui.store.session import Session


def report_of(names: list[str], form: ReportFormat, code: CodeShown) -> tuple[str, str]:
    """Its text, and what of the user's code that shares."""
    with _opened(names) as sessions:
        searches = list(map(Search, _labels(sessions), sessions, map(current_status, sessions)))
        text = (as_html if form is ReportFormat.HTML else as_markdown)(document(searches, code))
        problems = [] if code is CodeShown.NONE else [s.origin.problem for s in sessions]
        return text, sharing_notice(*problems)


def dataset_of(names: list[str], form: DatasetForm) -> tuple[Dataset, str]:
    """Its rows, and what of the user's code they share."""
    with _opened(names) as sessions:
        sources = (source for session in sessions for source in session.sources)
        return dataset(sessions, form), sharing_notice(*sources)


@contextmanager
def _opened(names: list[str]) -> Iterator[list[Session]]:
    """A session that is named twice is opened once."""

    folders = {folder.resolve(): folder for folder in map(find_session, names)}
    with ExitStack() as stack:
        yield [check_is_search(stack.enter_context(Session(folder))) for folder in folders.values()]


def _labels(sessions: list[Session]) -> list[str]:
    """The end of each path, and no more of it than tells the sessions apart."""
    paths = [session.folder.resolve().parts for session in sessions]
    endings = Counter(path[start:] for path in paths for start in range(len(path)))
    return [
        str(Path(*next(path[n:] for n in reversed(range(len(path))) if endings[path[n:]] == 1)))
        for path in paths
    ]
