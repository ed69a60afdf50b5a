import json
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kerneltui.llm.replies import (
    MAX_REPLY_CHARS,
    MalformedReply,
    ProposedIdea,
    code_so_far,
    is_unfinished,
    parse_code,
    parse_ideas,
)

PLAN = '/* plan\n[[launch]]\nkernel = "copy"\nargs = ["x", "out"]\n*/\n'
KERNEL = '__global__ void copy(const float* x, float* out) {\n  out[0] = x[0];  // "{"\n}\n'
FILE = PLAN + KERNEL
DRAFT = FILE.replace("out[0]", "out[1]")

IDEAS = [
    ProposedIdea("Load float4", "memory", "Wider loads, as in x[i] = {a, b}, fill the bus."),
    ProposedIdea("One warp a row", "occupancy", "It's enough; see http://example, // really."),
]
ONE, TWO = (json.dumps(vars(idea)) for idea in IDEAS)
LIST = f"[{ONE}, {TWO}]"


@pytest.mark.parametrize(
    "reply",
    [
        LIST,
        f"Here are [2] ideas {{in short}}, and that's all:\n```json\n{LIST}\n```\nGood luck [1]!",
        f'{{"ideas": {LIST}}}',
        f'{{"title": "My ideas", "ideas": {LIST}}}',
        f'{{"result": {{"list": {LIST}}}}}',
        f"[{ONE[:-1]},}}, // the best\n{TWO[:-1]}, // a comment's end\n}},]",
        f"{ONE}\n{TWO}",
        f"1.\n```json\n{ONE}\n```\n2.\n```json\n{TWO}\n```",
        f'<think>[{ONE}, {{"title": "b"}}, {{"title": "c"}}]</think>{LIST}',
        f'You asked for [{{"title": "...", "category": "..."}}]. A draft: [{TWO}]. Final: {LIST}',
        f'[{ONE}, {{"title": broken}}, {ONE}, 7, null, {{"title": 3}}, {TWO}, {{"title": "cut',
        f'[{ONE[:-1]}, "tune": {{"name": "THREADS"}}}}, {TWO}]',
        str([vars(idea) for idea in IDEAS]),
        LIST.replace('"title"', "title").replace('"hypothesis"', '"Description"'),
        "\ufeff" + json.dumps(json.loads(LIST), indent=2).replace("\n", "\r\n"),
    ],
)
def test_ideas_are_found(reply):
    assert parse_ideas(reply) == IDEAS


@pytest.mark.parametrize(
    ("written", "category"),
    [
        ("Memory Access Optimization", "memory"),
        ("Asynchronous operations & latency hiding", "async"),
        ("compute|memory", "compute"),
        (["control", "memory"], "control"),
        ("vibes", None),
        (4, None),
    ],
)
def test_odd_categories(written, category):
    [idea] = parse_ideas(json.dumps([{"title": "a", "category": written}]))
    assert idea == ProposedIdea("a", category, "")


def test_an_idea_is_safe_to_show_and_bounded():
    [idea] = parse_ideas(
        '[{"title": "a\\u001b[31m\\nb\\ud800", "hypothesis": "O(\\log n)\n' + "x" * 9000 + '"}]'
    )
    assert idea.title == "a b\ufffd"
    assert idea.hypothesis.startswith("O(\\log n)\nxx")
    assert len(idea.hypothesis) == 4000


@pytest.mark.parametrize("reply", ["", "[]", "[1, 2]", "No.", '[{"title": ""}]', f"<think>{LIST}"])
def test_no_ideas(reply):
    with pytest.raises(MalformedReply, match="JSON list"):
        parse_ideas(reply)


@pytest.mark.parametrize(
    "reply",
    [
        f"```cuda\n{FILE}```",
        f"Use ```x``` so:\n\n``` cpp title=a.cu\n{FILE}```\nThen:\n```sh\nnvcc a.cu\n```",
        f"```\n{DRAFT}```\nOops. Mended:\n```\n{FILE}```",
        f"```cuda\n{FILE}```\nThe plan is:\n```\n{PLAN}```\nIt was:\n```\n{KERNEL}```",
        f"<think>\n```cuda\n{DRAFT}</think>```cuda\n{FILE}```",
        f"Let me see.\n```cuda\n{DRAFT}\n</think>\n\n```cuda\n{FILE}```",
        f"~~~cuda\n{FILE}~~~",
        f"````markdown\nHere:\n```cuda\n{FILE}```\n````",
        f"Here it is: ```cuda\n{FILE.rstrip()}```",
        f"```cuda {FILE}```",
        "1. The file:\n" + textwrap.indent(f"```cuda\n{FILE}```", "   "),
        f"```cuda\n{FILE}",
        FILE,
        f"Here is the file.\n\n{FILE}\nIt copies one element.",
        "\ufeff" + f"```cuda\n{FILE}```".replace("\n", "\r\n").replace("  ", "\xa0\xa0"),
    ],
)
def test_the_file_is_found(reply):
    assert parse_code(reply) == FILE


def test_a_longer_fence_keeps_a_shorter_one():
    file = FILE + "/*\n```\nan example with </think> in it\n```\n*/\n"
    assert parse_code(f"````cuda\n{file}````") == file


def test_a_file_told_in_pieces_is_joined():
    reply = f"```\n{PLAN}```\n```cpp\n#define N 1\n```\n```sh\nmake\n```\n```cuda\n{KERNEL}```"
    assert parse_code(reply) == f"{PLAN}\n#define N 1\n\n{KERNEL}"


@pytest.mark.parametrize("half", [PLAN, KERNEL])
def test_a_missing_half_is_left_to_the_judge(half):
    assert parse_code(f"```cuda\n{half}```") == half


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ("I cannot write a __global__ function.", "no kernel"),
        ("```python\nprint(1)\n```", "no kernel"),
        (f"<think>```cuda\n{FILE}```", "no kernel"),
        (f"```cuda\n{FILE[:-3]}", "breaks off"),
        (f"```cuda\n{DRAFT}```\nMended:\n```cuda\n{FILE[:-3]}", "breaks off"),
        (FILE[:-3], "breaks off"),
        pytest.param(FILE + " " * MAX_REPLY_CHARS, "longer than", id="huge"),
    ],
)
def test_no_file(reply, message):
    with pytest.raises(MalformedReply, match=message):
        parse_code(reply)


def test_the_code_grows_with_the_reply():
    reply = f"<think>```c\nint draft;\n```</think>Sure.\n```cuda\n{FILE}```\nDone."
    shown = [code_so_far(reply[:end]) for end in range(len(reply) + 1)]
    assert all(FILE.startswith(code) for code in shown)
    assert len(set(shown)) >= len(FILE)
    assert shown[-1] == FILE.rstrip()


@pytest.mark.parametrize(
    ("whole", "first"),
    [(f"```cuda\n{FILE}```", 3), (FILE.rstrip(), 7), (LIST, 1), (f"<think>a</think>{LIST}", 7)],
)
def test_every_prefix_is_unfinished(whole, first):
    assert [end for end in range(first, len(whole) + 1) if not is_unfinished(whole[:end])] == [
        len(whole)
    ]


def read_every_way(reply):
    assert isinstance(code_so_far(reply), str)
    assert is_unfinished(reply) in (True, False)
    for parse in (parse_ideas, parse_code):
        try:
            result = parse(reply)
        except MalformedReply:
            continue
        texts = [result] if parse is parse_code else [it.title + it.hypothesis for it in result]
        assert texts and all(text.encode() and "\x1b" not in text for text in texts)


FRAGMENTS = [
    *"{}[]\"',:\\\n \x00\x1b\ud800",
    *("```", "```cuda\n", "````md\n", "~~~", "<think>", "</think>", "/* plan", "*/", "//"),
    *('{"title":', '"category":', '"\\ud800"', "__global__", "#if", ONE, FILE),
]


@settings(max_examples=400, deadline=None, database=None)
@given(st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=4), max_size=30).map("".join))
def test_any_text_gives_a_result_or_a_clear_error(reply):
    read_every_way(reply)


@settings(max_examples=100, deadline=None, database=None)
@given(st.text(st.characters(categories=["L", "N", "P", "Sm", "Sk"]), max_size=40))
def test_valid_json_is_never_altered(hypothesis):
    reply = json.dumps([{"title": "a", "hypothesis": hypothesis}])
    assert parse_ideas(reply)[0].hypothesis == hypothesis


@pytest.mark.parametrize("piece", ["[", '{"a":', '"', "`", " ", "/*", "};//", "<think></think>"])
def test_the_longest_repetitive_reply_is_read(piece):
    """Work that grew with the square of the length would not end."""
    start = '// __global__ {} {"title": '
    read_every_way(start + piece * ((MAX_REPLY_CHARS - len(start)) // len(piece)))
