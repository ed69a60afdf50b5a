"""How long plans take to resolve, and how long the worst plans and replies that we know take.

Run: python benchmarks/plans.py. It needs no GPU, and fails if a limit does not hold.
"""

import json
import resource
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from kerneltui.compile.launches import make_launches
from kerneltui.compile.nvrtc import Binary, compile_source
from kerneltui.llm import replies
from kerneltui.llm.edits import EditFailed
from kerneltui.plan import limits
from kerneltui.plan.errors import PlanError
from kerneltui.plan.lower import lower
from kerneltui.plan.parse import parse_plan
from kerneltui.plan.resolve import resolve
from kerneltui.records.card import ASSUMED_GPU
from kerneltui.records.problem import ProblemInfo, TensorInfo
from kerneltui.records.sizes import Dynamic

MOST_SECONDS = 10
MOST_MEGABYTES = 500

STEPS = limits.REPEATS
SEQUENCE = {"shape": (STEPS, 32, 256), "dtype": "float32", "extents": {0: "steps"}}
INFO = ProblemInfo(
    inputs=(TensorInfo(name="x", **SEQUENCE),),
    outputs=(TensorInfo(name="out", **SEQUENCE),),
    parameters=tuple(
        TensorInfo(name=f"self.l[{layer}].w", shape=(1, 1), dtype="float32")
        for layer in range(1000)
    ),
    scalars={f"self.n[{place}]": place for place in range(1000)},
    bytes=0,
    flops=0,
    dynamic=Dynamic(name="steps", low=1, high=STEPS, timed=(STEPS,)),
)
KERNELS = """
__global__ void step(const float* x, const float* before, float* after, float* out) {}
__global__ void number(int n) {}
"""
PIECES = ["[", "{", '{"a":', '{"', "{a:{", '"', "'", "\\", "`", "```\n", "```md\n", " ", "\n", "/*"]
PIECES += ["/* plan ", "};//", "#if ", "#", ",", "}", "<think>", "<think></think>", "</think> "]
PIECES += [
    "```\n/* plan\n```\n",
    '{"title":"a"' + " " * 19_000,
    '{"title":"a"' + ",//" * 6000 + "\n}",
]


def launch(kernel: str, count: int, *args: str, keys: str = "") -> str:
    return (
        f'[[launch]]\nkernel = "{kernel}"\ngrid = [32]\nblock = [256]\n'
        f"for = {{ t = {count} }}\nargs = {json.dumps(args)}\n{keys}\n"
    )


def recurrent(count: int) -> str:
    scratch = '[scratch]\nh = { dtype = "float32", shape = [2, 32, 256] }\n'
    return scratch + launch("step", count, "x[t]", "h[t % 2]", "h[1 - t % 2]", "out[t]")


def least(term: str) -> str:
    """The longest expression of `t` that can be made of one term."""
    return "min(t" + f",{term}" * ((limits.EXPRESSION_LENGTH - 6) // (len(term) + 1)) + ")"


def at_the_limit(expression: str, keys: str = "") -> str:
    count = min(STEPS, limits.UNROLLED_CHARACTERS // (len(expression) + 2))
    return launch("number", count, expression, keys=keys)


def hostile_plans() -> Iterator[tuple[str, str]]:
    nested = "x.shape[" * 9 + "1+t*0" + "]%2+1" * 9
    for name, expression in {
        "long sums": least("t+1"),
        "named children": least("self['n'][1]"),
        "whole lists": least("0 in self.n"),
        "nested shapes": least(nested),
        "picked items": least("self.n[self.n[t%9]]"),
        "compared lists": least("self.n[t%9] in self.n"),
    }.items():
        yield name, at_the_limit(expression, "once = true")
    macros = "".join(f"M{number}=1\n" for number in range(12_000))
    unmet = "requires = [" + '"M",' * 32_000 + "]\n"
    yield "unknown names", f'{unmet}[define]\n{macros}Z="1/0"\n{launch("number", 1, "t")}'
    yield "many lists", launch("number", 1, least("0 in self.n")) * 200
    yield "a long key", "a." * 16_000 + "b = 1\n"
    yield "many long keys", "".join(f"k{n}{'.a' * limits.DOTS_IN_A_LINE}=1\n" for n in range(1200))
    yield (
        "many axes",
        '[scratch]\ns={dtype="int",shape=['
        + "9," * 15_000
        + "]}\n"
        + at_the_limit(least("s[0].dim()")),
    )


def load(plan: str, binary: Binary) -> None:
    resolved = resolve(lower(parse_plan(f"/* plan\n{plan}*/"), {}, INFO, ASSUMED_GPU))
    make_launches(resolved, binary)


def read(reply: str) -> None:
    for reader in (replies.parse_ideas, replies.parse_code, replies.is_unfinished):
        with suppress(replies.MalformedReply, EditFailed):
            reader(reply)


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def refused_or_loaded(plan: str, binary: Binary) -> None:
    with suppress(PlanError):
        load(plan, binary)


def main() -> None:
    binary = compile_source(KERNELS, {}, ["step", "number"], "sm_90")
    load(recurrent(1), binary)
    for count in (256, 4096, STEPS):
        taken = seconds(partial(load, recurrent(count), binary))
        print(f"an RNN of {count} steps: {taken * 1e3:.0f} ms")
    times = {
        f"plan: {name}": seconds(partial(refused_or_loaded, plan, binary))
        for name, plan in hostile_plans()
    }
    for piece in PIECES:
        for start in ("", '// __global__ {} [{"title": '):
            reply = (start + piece * (replies.MAX_REPLY_CHARS // len(piece) + 1))[
                : replies.MAX_REPLY_CHARS
            ]
            times[f"reply: {reply[:50]!r}…"] = seconds(partial(read, reply))
    for name in sorted(times, key=times.__getitem__, reverse=True)[:10]:
        print(f"{times[name]:6.2f} s  {name}")
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"peak memory: {megabytes:.0f} MB")
    sys.exit(max(times.values()) > MOST_SECONDS or megabytes > MOST_MEGABYTES)


if __name__ == "__main__":
    main()
