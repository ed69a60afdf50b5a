import pytest

from tests.engine.standins import PROBLEM, code_reply, competent
from tests.llm.server import Answer, ModelServer


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "session"


@pytest.fixture(scope="session")
def problem(tmp_path_factory):
    path = tmp_path_factory.mktemp("problem") / PROBLEM.main
    path.write_text(PROBLEM.text)
    return path


@pytest.fixture(scope="module")
def server():
    """About one kernel in five is wrong."""

    def respond(call):
        is_wrong = "Reply with a JSON" not in call.prompt and len(server.calls) % 5 == 4
        return Answer(code_reply(len(server.calls), "wrong")) if is_wrong else competent(call)

    with ModelServer(respond) as server:
        yield server


@pytest.fixture(scope="module")
def flags(server):
    model = ["--model", "local:any", "--base-url", server.base_url]
    return [*model, "--rounds", 2, "--ideas", 2, "--patience", 0, "--near-floor", 0, "--no-bank"]
