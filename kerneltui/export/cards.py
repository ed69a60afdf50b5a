"""Which other cards of its architecture a kernel may run on.

They get the very launches that were judged: `SM_COUNT` and `MAX_BLOCKS` keep the judged card's
values. That is right unless the kernel depends on where and when its blocks run.
"""

import re

from kerneltui.judge.compiler import Compiled
from kerneltui.plan.errors import PlanError
from kerneltui.plan.lower import lower

_MOST_SMS = 512

_KNOWS_ITS_SM = re.compile(r"%n?smid\b")
# An atomic, or a load that could see what another block writes meanwhile.
_MAY_WAIT = re.compile(
    r"\b(?![\w.:]*\.shared)(atom\.|ld[\w.:]*\.(volatile|acquire|relaxed|cv|cg)\b)"
)


def sm_counts(compiled: Compiled) -> tuple[int, ...]:
    """The numbers of multiprocessors that such a card may have."""
    plan, binary = compiled.job.plan, compiled.job.build.binary
    written, card = plan.written, plan.card
    text = written.model_dump_json()
    # How many clusters fit follows a card's layout, so the judged number cannot be kept.
    counts_clusters = "MAX_" in text and any(kernel.cluster for kernel in binary.kernels.values())
    if counts_clusters or _KNOWS_ITS_SM.search(binary.ptx):
        return (card.sm_count,)
    # On a smaller card, a block could wait for one that cannot start.
    may_wait = _MAY_WAIT.search(binary.ptx) or any(each.cooperative for each in written.launch)
    counts = range(card.sm_count if may_wait else 1, max(_MOST_SMS, card.sm_count) + 1)
    if not (written.requires and "SM_COUNT" in text):
        return tuple(counts)
    heading = written.model_copy(update={"launch": [], "scratch": {}, "tensor_map": {}, "zero": []})

    def meets_requirements(count: int) -> bool:
        try:
            lower(
                heading, compiled.job.tuned, plan.info, card.model_copy(update={"sm_count": count})
            )
        except PlanError:
            return False
        return True

    return tuple(filter(meets_requirements, counts))
