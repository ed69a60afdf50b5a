import pytest

from tests.report.searches import Invented


@pytest.fixture
def invent(tmp_path):
    made = []

    def invent(name="search", *arguments, **options):
        made.append(Invented(tmp_path / name, *arguments, **options))
        return made[-1]

    yield invent
    for search in made:
        search.session.close()
