from kerneltui.present.names import candidate_title, tuning_change
from tests.report.searches import Invented


def test_a_tuned_kernel_is_named_by_its_idea_and_then_its_values(tmp_path):
    search = Invented(tmp_path / "session")
    first = search.derive(search.branch(search.idea(), 900), 800, tuned={"THREADS": 256, "STEP": 2})
    second = search.derive(first, 700, tuned={"THREADS": 256, "TILE": 8})
    with search.session as session:
        assert candidate_title(session, second) == "Translate (tuned: THREADS=256, TILE=8)"
        assert tuning_change(session, second) == "STEP=default, TILE=8"
