"""A problem whose forward never returns."""

import pytest

from kerneltui.judge import workers
from kerneltui.judge.judge import Judge
from kerneltui.records.errors import UserError

# Workers take their limit from their own copy of the module, which the problem can reach.
SHORT = """
import time
from kerneltui.judge import messages
messages._PROBLEM_SECONDS = 2
"""


async def test_it_is_told_of_and_given_up(problem, monkeypatch, caplog):
    monkeypatch.setattr(workers, "_QUIET_SECONDS", 0.5)
    on_data = problem(
        "time.sleep(0 if x.is_meta or x.dtype != torch.float64 else 999); 2 * x", extra=SHORT
    )
    async with Judge(on_data, "cpu") as judge:
        setup = await judge.prepare()
        assert setup.fault == "unjudged"
        assert "within 2 s while running the reference" in setup.reason
        assert "--timeout" in setup.reason
        assert "Still running the reference" in caplog.text
        await judge._client.describe(problem("3 * x", extra=SHORT))
        with pytest.raises(UserError, match="within 2 s while loading the problem"):
            await judge._client.describe(problem("time.sleep(999); x", extra=SHORT))
