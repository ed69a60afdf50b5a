"""The conversation of a chat example or a pair.

The stored prompts will not do: siblings get different ones, a repair's shows the broken kernel,
and one written before the session met a GPU names another card than the one that judged it.
"""

from kerneltui.plan.names import name_lines
from kerneltui.present.names import assignments
from kerneltui.problem.sharing.sources import shown_part
from kerneltui.records.search import Candidate
from kerneltui.records.text import fenced
from kerneltui.report.findings import Findings

Message = dict[str, str]

_SYSTEM = (
    "You write CUDA kernels that compute the same result as a PyTorch module, faster. Reply with "
    "one complete .cu file in a fenced block: a TOML launch plan in a comment that opens with "
    "`/* plan`, and then device code only."
)


def prompt(findings: Findings, candidate: Candidate) -> list[Message]:
    parts = [*_problem(findings), *_task(findings, candidate)]
    return [{"role": "system", "content": _SYSTEM}, {"role": "user", "content": "\n\n".join(parts)}]


def answer(findings: Findings, candidate: Candidate) -> list[Message]:
    return [{"role": "assistant", "content": fenced(findings.code(candidate), "cuda")}]


def _problem(findings: Findings) -> list[str]:
    origin, setup = findings.session.origin, findings.session.setup
    problem = shown_part(origin.problem)
    assert setup
    # An answer was held to the demands of the judge that passed it.
    info = origin.info if setup.is_outdated else findings.session.info
    parts = ["# The problem"]
    for path, text in problem.files.items():
        parts += [f"{path}:"] * (len(problem.files) > 1) + [fenced(text, "python")]
    if problem.overrides:
        parts.append(f"These constants are overridden: {assignments(problem.overrides)}.")
    if problem.eval_mode:
        parts.append("The module runs in eval mode.")
    if problem.ignore_nan:
        parts.append("The kernel may turn a NaN into a number.")
    return [
        *parts,
        "The names that the plan can use:",
        fenced("\n".join(name_lines(info)), "text"),
        f"Card: {setup.card.name} (sm_{setup.card.capability}, {setup.card.sm_count} SMs). "
        f"Precision: {setup.precision}.",
    ]


def _task(findings: Findings, candidate: Candidate) -> list[str]:
    start = findings.start(candidate)
    # A user's edit is filed under its parent's idea, which it did not set out to follow.
    idea = findings.session.ideas.get(candidate.idea or 0) if candidate.call else None
    if idea and idea.parent != (start.id if start else None):
        idea = None
    parts = ["# The kernel to start from", fenced(findings.code(start), "cuda")] if start else []
    parts += ["# Your task", "Write a faster version." if start else "Write a fast kernel for it."]
    if idea:
        parts.append(f"The idea: {idea.title}\n\n{idea.hypothesis}".strip())
    return parts
