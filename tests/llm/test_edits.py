"""Replies that edit their parent."""

import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kerneltui.llm.edits import EditFailed
from kerneltui.llm.replies import MalformedReply, code_so_far, is_unfinished, parse_code

PARENT = """/* plan
[tune]
BN = [128]
[[launch]]
kernel = "run"
*/
__device__ float half_of(float v) {
  if (v > 0) {
    v /= 2;
  }
  return v;
}

__global__ void run(const float* x, float* out) {
  float a = x[0];  // the first

  __syncthreads();
  out[0] = a;
  __syncthreads();
}
"""
TWICE = PARENT.replace("= a;", "= 2 * a;")


def edit(search, replace):
    return f"<<<<<<< SEARCH\n{search}\n=======\n{replace}\n>>>>>>> REPLACE\n"


def fenced(*edits, language="cuda"):
    return f"```{language}\n{''.join(edits)}```\n"


EDIT = edit("  out[0] = a;", "  out[0] = 2 * a;")


@pytest.mark.parametrize(
    "reply",
    [
        fenced(EDIT),
        EDIT,
        f"Sure.\n\nkernel.cu\n{fenced(EDIT, language='diff')}\nThat doubles it.",
        fenced(EDIT).replace("\n", " \t\r\n"),
        fenced(EDIT).replace("  out", "\xa0\xa0out"),
        "1. Double it:\n" + textwrap.indent(fenced(EDIT), "   "),
        f"<think>{edit('  return v;', '  return 0;')}</think>{fenced(EDIT)}",
        EDIT.replace("<<<<<<<", "-------").replace(">>>>>>>", "+++++++"),
        EDIT.replace("<<<<<<< SEARCH", "<<<<<< ORIGINAL").replace(" REPLACE", ""),
        edit("```cuda\n  out[0] = a;\n```", "```cuda\n  out[0] = 2 * a;\n```"),
        edit("out[0] = a;", "out[0] = 2 * a;"),
        edit("\t\tout[0]  =  a;", "\t\tout[0] = 2 * a;"),
        edit("\n  out[0] = a;\n", "\n  out[0] = 2 * a;\n"),
        edit("= a;", "= 2 * a;"),
        edit("  out[0] = a;", "  out[0] = b;") + edit("  out[0] = b;", "  out[0] = 2 * a;"),
        "```diff\n--- a/k.cu\n+++ b/k.cu\n@@ -1 +1 @@\n-  out[0] = a;\n+  out[0] = 2 * a;\n```",
        f"{fenced(edit('not there', 'x'))}So the file is:\n{fenced(TWICE)}",
        f"{fenced(PARENT)}And then:\n{fenced(EDIT)}",
        fenced(TWICE),
    ],
)
def test_the_ways_in_which_an_edit_is_written(reply):
    assert parse_code(reply, PARENT) == TWICE
    assert not is_unfinished(reply)


def test_a_parent_that_was_saved_on_windows():
    assert parse_code(EDIT, "\ufeff" + PARENT.replace("\n", " \r\n")).split() == TWICE.split()


def test_edits_that_hold_a_plan_and_a_kernel_are_not_taken_for_the_file():
    heading = "__global__ void run(const float* x, float* out) {"
    reply = fenced(edit(heading, f"// run\n{heading}"), edit("/* plan", "/* plan\nzero = []"))
    expected = PARENT.replace("__global__", "// run\n__global__").replace("plan", "plan\nzero = []")
    assert parse_code(reply, PARENT) == expected


def test_each_edit_is_of_the_file_as_it_was_shown():
    reply = edit("  return v;", "  out[0] = a;") + EDIT
    assert parse_code(reply, PARENT) == TWICE.replace("return v;", "out[0] = a;")


def test_a_blank_line_that_is_left_out_and_lines_that_are_deleted():
    reply = (
        "<<<<<<< SEARCH\nfloat a = x[0]; // the first\n__syncthreads();\n=======\n>>>>>>> REPLACE"
    )
    assert "float* out) {\n  out[0] = a;\n" in parse_code(reply, PARENT)


def test_a_gap_ends_at_the_next_such_line_of_that_indentation():
    reply = edit("__device__ float half_of(float v) {\n...\n}", "// gone")
    assert "*/\n// gone\n\n__global__" in parse_code(reply, PARENT)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (
            EDIT + edit("  __syncthreads();", ""),
            "Edit 2 searches for lines that occur more than once",
        ),
        (edit("out[0] = b;", ""), r"not there: `out\[0\] = b;`. The nearest is `out\[0\] = a;`"),
        (edit("N = [128]", "N = [64]"), "not there"),
        (edit("BN = [12", "BN = [64"), "not there"),
        (edit("  return v;\n  out[0] = a;", ""), "do not follow each other"),
        (edit("if (v > 0) {\n...\n}", ""), "more than once"),
        (edit("  return v;\n...\n  if (v > 0) {", ""), "not there"),
        (edit("  return v;\n...", ""), "needs lines to search for"),
        (edit("", "// new"), "needs lines to search for"),
        (edit("  return v;", "...\n  return -v;"), "in its REPLACE part"),
        (EDIT + edit("  out[0] = a;\n  __syncthreads();", ""), "Edits 1 and 2 overlap"),
        (edit("  return v;", "return v;"), "change nothing"),
        (EDIT.replace("=======\n", ""), "exactly one"),
        (EDIT + EDIT.replace("<<<<<<< SEARCH\n", ""), "lacks its"),
        (EDIT.replace(">>>>>>> REPLACE", "") + EDIT, "Edit 1 does not end"),
        (f"```cuda\n{EDIT}", "breaks off"),
        pytest.param(EDIT * 101, "more than 100 edits", id="too many"),
    ],
)
def test_what_is_not_certain_is_refused_with_its_cause(reply, cause):
    with pytest.raises(EditFailed, match=cause):
        parse_code(reply, PARENT)


def test_edits_need_a_file():
    with pytest.raises(MalformedReply, match="no file to edit"):
        parse_code(fenced(EDIT))


def test_a_reply_that_is_cut_anywhere_gives_no_kernel():
    reply = fenced(edit("  return v;", "  return -v;"), EDIT).rstrip()
    for end in range(len("```cuda"), len(reply)):
        assert is_unfinished(reply[:end])
        with pytest.raises((EditFailed, MalformedReply)):
            parse_code(reply[:end], PARENT)
    assert code_so_far(f"Here:\n{EDIT[:30]}") == EDIT[:30]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["a;", "  a;", "b;", "", "}", "  }"]), max_size=8), st.data())
def test_an_edit_lands_where_it_was_copied_from_or_nowhere(body, data):
    lines = ["/* plan */", "__global__ void k() {", *body, "} // end"]
    start = data.draw(st.sampled_from([at for at, line in enumerate(lines) if line]))
    end = data.draw(st.sampled_from([at + 1 for at in range(start, len(lines)) if lines[at]]))
    try:
        result = parse_code(edit("\n".join(lines[start:end]), "new;"), "\n".join(lines))
    except EditFailed as error:
        assert "more than once" in str(error)
    else:
        assert result == "\n".join([*lines[:start], "new;", *lines[end:], ""])
