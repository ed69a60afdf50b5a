from kerneltui.records.search import Idea, Origin
from tests.engine.standins import INFO, PROBLEM

ORIGIN = Origin(id="abc", created=0, problem=PROBLEM, info=INFO)
IDEA = Idea(id=1, round=0, parent=None, title="First", author="user")
