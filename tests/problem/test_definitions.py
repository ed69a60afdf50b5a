"""Folders in the formats of FlashInfer-Trace and SOL-ExecBench, taken as problems."""

import ast
import json

import pytest
import torch
from safetensors.torch import save_file

from kerneltui.app.suite import Suite, is_suite
from kerneltui.export.contents import package_files
from kerneltui.export.destination import write_files
from kerneltui.export.packaged import packaged
from kerneltui.export.recompiling import compiled_again
from kerneltui.judge.judge import Judge
from kerneltui.problem.constants import for_emulator
from kerneltui.problem.describe import describe
from kerneltui.problem.load import load_module
from kerneltui.problem.sharing.sources import shown_part, used_part
from kerneltui.problem.source import read_problem
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import Verdict
from tests.export import exports

VAR = {"type": "var"}


def const(value):
    return {"type": "const", "value": value}


def expr(text):
    return {"type": "expr", "expression": text}


def tensor(*shape, dtype="float32"):
    return {"shape": list(shape), "dtype": dtype}


SCALE = {
    "name": "scale",
    "axes": {"batch": VAR, "tokens": VAR, "width": const(8), "half": expr("width / 2")},
    "inputs": {
        "x": tensor("batch", "tokens", "width"),
        "gain": {"shape": None, "dtype": "float32"},
    },
    "outputs": {"y": tensor("batch", "tokens", "half"), "z": tensor("batch", "1", dtype="float16")},
    "reference": "def run(x, gain):\n    return {'z': x[:, 0, :1], 'y': gain * x[..., :4]}\n",
}
SUMS = {
    "axes": {"groups": VAR, "edges": VAR, "rows": VAR},
    "constraints": ["edges == groups + 1", "rows == offsets[-1].item()"],
    "inputs": {
        "x": tensor("rows"),
        "bias": tensor("groups"),
        "offsets": tensor("edges", dtype="int32"),
    },
    "outputs": {"sums": tensor("groups")},
    "reference": """import torch
def run(x, bias, offsets):
    assert len(offsets) == len(bias) + 1 and offsets[-1].item() == len(x)
    ends = offsets.tolist()
    return bias + torch.stack([x[a:b].sum() for a, b in zip(ends, ends[1:])])
""",
}
OFFSETS = [[0, 5], [0, 2, 2, 9], [0, 4, 7, 9], [0, 1, 3, 6, 10, 12]]
SUMS_KERNEL = """/* plan
[[launch]]
kernel = "sums"
grid = ["bias.shape[0]"]
block = [1]
args = ["x", "bias", "offsets", "out"]
*/
__global__ void sums(const float* x, const float* bias, const int* offsets, float* out) {
  float sum = bias[blockIdx.x];
  for (int i = offsets[blockIdx.x]; i < offsets[blockIdx.x + 1]; i++) sum += x[i];
  out[blockIdx.x] = sum;
}
"""


def scale_workload(batch, tokens, gain=2.0):
    inputs = {"x": {"type": "random"}, "gain": {"type": "scalar", "value": gain}}
    return {"uuid": "u", "axes": {"batch": batch, "tokens": tokens}, "inputs": inputs}


WORKLOADS = [scale_workload(*point) for point in [(1, 16), (4, 2), (2, 5), (4, 2)]]


def written(folder, definition=SCALE, workloads=WORKLOADS):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "definition.json").write_text(json.dumps(definition, indent=1))
    (folder / "workload.jsonl").write_text("".join(json.dumps(w) + "\n" for w in workloads))
    return str(folder)


def data_set(root):
    """As FlashInfer-Trace lays it out. Returns the definition's path."""
    for part in ("definitions/ragged", "workloads/ragged", "blob"):
        (root / part).mkdir(parents=True)
    lines = []
    for place, offsets in enumerate(OFFSETS):
        path = f"blob/{place}.safetensors"
        save_file({"ends": torch.tensor(offsets, dtype=torch.int32)}, root / path)
        stored = {"type": "safetensors", "path": f"data/traces/{path}", "tensor_key": "ends"}
        axes = {"groups": len(offsets) - 1, "edges": len(offsets), "rows": offsets[-1]}
        workload = {"axes": axes, "inputs": {"x": {"type": "random"}, "offsets": stored}}
        lines.append(json.dumps({"definition": "sums", "workload": workload, "solution": None}))
    (root / "workloads/ragged/sums.jsonl").write_text("\n".join(lines))
    (root / "definitions/ragged/sums.json").write_text(json.dumps(SUMS))
    return str(root / "definitions/ragged/sums.json")


def inputs_of(problem):
    problem = used_part(problem).at()
    return load_module(problem, problem.overrides).get_inputs()


def test_workloads_become_weighted_points_in_a_bounded_range(tmp_path):
    problem = read_problem(written(tmp_path / "op"))
    dynamic, info = problem.dynamic, describe(problem)
    assert problem.name == "op"
    assert [*map(str, dynamic.ranges)] == ["batch=1..4", "tokens=2..16"]
    assert (dynamic.timed, dynamic.weights) == (((4, 2), (2, 5), (1, 16)), (2, 1, 1))
    assert dynamic.bounds == ("batch * tokens <= 16",) and not dynamic.listed_only
    assert info.scalars["gain"] == 2
    assert [(t.axes, t.dtype) for t in info.outputs] == [
        (["batch", "tokens", "4"], "float32"),
        (["batch", "1"], "float16"),
    ]


def test_set_keeps_the_workloads_with_that_value_or_else_gives_it_to_all(tmp_path):
    folder = written(tmp_path, SCALE, [*WORKLOADS, scale_workload(1, 3)])
    assert read_problem(folder, ["batch=1"]).dynamic.timed == ((3,), (16,))
    problem = read_problem(folder, ["batch=3", "width=6"])
    assert problem.dynamic.timed == ((2,), (3,), (5,), (16,))
    assert describe(problem).inputs[0].axes == ["3", "tokens", "6"]


def test_a_number_that_differs_must_be_chosen(tmp_path):
    workloads = [scale_workload(1, 2, 0.1), scale_workload(1, 3, torch.tensor(0.1).item())]
    folder = written(tmp_path, SCALE, [*workloads, scale_workload(2, 9, 3.0)])
    with pytest.raises(UserError, match=r"gain differs between workloads .* --set gain=0\.1\."):
        read_problem(folder)
    assert read_problem(folder, ["gain=0.1"]).dynamic.timed == ((2,), (3,))


def test_many_workloads_share_the_timed_points(tmp_path):
    workloads = [scale_workload(1, tokens) for tokens in range(1, 201)]
    dynamic = read_problem(written(tmp_path, SCALE, workloads)).dynamic
    assert (len(dynamic.timed), sum(dynamic.weights)) == (64, 200)
    assert (dynamic.timed[0], dynamic.timed[-1]) == ((1,), (200,))


def test_axes_that_follow_others_are_no_sizes_of_their_own(tmp_path):
    definition = {
        "axes": {"all": VAR, "a": VAR, "b": VAR, "past": VAR, "longer": expr("past + b")},
        "constraints": ["a < b"],
        "inputs": {"x": tensor("a", "b"), "flat": tensor("all"), "cache": tensor("past")},
        "outputs": {"y": tensor("longer")},
        "reference": "import torch\ndef run(x, flat, cache):\n"
        "    return torch.cat([cache, (x + flat.view(x.shape)).sum(0)])",
    }
    sizes = [(2, 3, 0), (3, 7, 5), (4, 5, 1), (1, 9, 2)]
    workloads = [
        {"axes": {"a": a, "b": b, "all": a * b, "past": past}, "inputs": {}} for a, b, past in sizes
    ]
    problem = read_problem(written(tmp_path, definition, workloads))
    assert problem.dynamic.names == ["a", "past_plus_1", "b"]
    assert not problem.dynamic.holds((4, 1, 4)) and problem.dynamic.holds((3, 1, 4))
    shapes = [t.shape for t in describe(problem).at((2, 1, 3)).tensors.values()]
    assert shapes == [(2, 3), (6,), (0,), (3,)]


def test_a_length_stays_a_multiple_of_what_it_always_is(tmp_path):
    workloads = [scale_workload(1, tokens) for tokens in (12, 18, 60)]
    problem = read_problem(written(tmp_path, SCALE, workloads))
    assert [*map(str, problem.dynamic.ranges)] == ["tokens_div_6=2..10"]
    assert describe(problem).inputs[0].axes == ["1", "6 * tokens_div_6", "8"]
    free = read_problem(str(tmp_path), dynamic="tokens=1..9")
    assert describe(free).inputs[0].axes == ["1", "tokens", "8"]


def test_an_output_may_be_a_fraction_of_a_size(tmp_path):
    definition = {
        "axes": {"patches": VAR, "merged": VAR},
        "constraints": ["x[0] > 0"],
        "inputs": {"x": tensor("patches")},
        "outputs": {"y": tensor("merged")},
        "reference": "def run(x):\n    x[0].item()\n    return x.view(-1, 4).sum(1)",
    }
    workloads = [{"axes": {"patches": 4 * n, "merged": n}, "inputs": {}} for n in (1, 2, 7)]
    problem = read_problem(written(tmp_path, definition, workloads))
    assert problem.dynamic.listed_only
    assert describe(problem).outputs[0].axes == ["patches // 4"]


def test_a_generator_gets_every_axis_of_its_workload(tmp_path):
    definition = {
        "axes": {"rows": VAR, "start": VAR, "step": const(2)},
        "custom_inputs_entrypoint": "get_inputs",
        "inputs": {"at": tensor("rows", dtype="int64"), "out": {"shape": None, "dtype": "float32"}},
        "outputs": {"y": tensor("rows")},
        "reference": """import torch
def get_inputs(axes, device):
    return {"at": axes["start"] + axes["step"] * torch.arange(axes["rows"]), "out": 0.25}
def run(at, out):
    return at * out
""",
    }
    inputs = {name: {"type": "custom"} for name in definition["inputs"]}
    sizes = [(1, 7), (2, 0), (3, 100)]
    workloads = [{"axes": {"rows": rows, "start": n}, "inputs": inputs} for rows, n in sizes]
    problem = read_problem(written(tmp_path, definition, workloads))
    assert problem.dynamic.listed_only and describe(problem).scalars["out_"] == 0.25
    assert inputs_of(problem)[0].tolist() == [100, 102, 104]


def test_random_inputs_follow_their_roles(tmp_path):
    names = ["attention_mask", "attn_weights", "up_proj", "input_norm_weight", "A_log", "x"]
    definition = {
        "axes": {"n": const(64)},
        "inputs": dict.fromkeys(names, tensor("n", "n")),
        "outputs": {"y": tensor("n", "n")},
        "reference": "def run(*inputs):\n    return sum(inputs)",
    }
    torch.manual_seed(0)
    problem = read_problem(written(tmp_path, definition, [{"axes": {}, "inputs": {}}]))
    mask, weights, projection, norm, decay, x = inputs_of(problem)
    assert torch.equal(mask < -1e38, torch.ones(64, 64, dtype=torch.bool).triu(1))
    torch.testing.assert_close(weights.sum(-1), torch.ones(64))
    assert (projection.std(), x.std()) == pytest.approx((1 / 8, 1), rel=0.05)
    assert (norm == 1).all() and (decay <= -1).all()


async def test_stored_offsets_are_judged_at_their_own_sizes_with_no_file(tmp_path, in_process):
    problem = used_part(read_problem(data_set(tmp_path / "set")))
    (tmp_path / "set").rename(tmp_path / "gone")
    assert problem.name == "sums" and problem.dynamic.weights == (1, 2, 1)
    assert inputs_of(problem)[2].tolist() == OFFSETS[-1]
    assert for_emulator(problem).dynamic.timed == ((1, 5), (3, 9), (5, 12))
    assert "b'" in problem.files["workload_tables.py"]
    assert "b'" not in shown_part(problem).files["workload_tables.py"]
    async with Judge(problem, device="cpu") as judge:
        right = await judge.measure(SUMS_KERNEL)
        wrong = await judge.measure(SUMS_KERNEL.replace("i = offsets[blockIdx.x]", "i = 0"))
    assert right.verdict is Verdict.OK, right.reason
    assert {trial.size for trial in right.trials} == set(problem.dynamic.timed)
    assert wrong.verdict is Verdict.WRONG and "groups=3, rows=9" in wrong.reason


def test_an_export_serves_only_the_listed_points(tmp_path):
    problem = read_problem(data_set(tmp_path / "set"))
    (tmp_path / "sums").mkdir()
    for name, text in {**problem.files, "kernel.cu": SUMS_KERNEL}.items():
        (tmp_path / "sums" / name).write_text(text)
    kernel = exports.verified(tmp_path / "sums" / "kernel.cu")
    compiled, folder = compiled_again(kernel), tmp_path / "listed_sums"
    write_files(folder, package_files([packaged(kernel, compiled)], folder.name), force=False)
    package = exports.imported(folder)
    exports.emulate(package, compiled, tmp_path / "sums.so")
    model, offsets = package.ModelNew(), torch.tensor([0, 2, 2, 9], dtype=torch.int32)
    assert model(torch.ones(9), torch.zeros(3), offsets).tolist() == [2, 0, 7]
    with pytest.warns(package.FallbackWarning, match="does not hold"):
        offsets[-1] = 8
        assert model(torch.ones(8), torch.zeros(3), offsets).tolist() == [2, 0, 6]


def test_a_suite_finds_both_layouts_and_not_the_python_beside_them(tmp_path):
    written(tmp_path / "all" / "L1" / "scale")
    (tmp_path / "all/L1/scale/reference.py").write_text("def get_inputs(axes, device): ...")
    data_set(tmp_path / "all" / "traces")
    (tmp_path / "all/traces/definitions/idle.json").write_text(json.dumps(SUMS))
    assert is_suite(str(tmp_path / "all")) and not is_suite(str(tmp_path / "all/L1/scale"))
    members = Suite(tmp_path / "all", tmp_path / "sessions", read_problem).members
    assert {m.name: bool(m.problem) for m in members} == {
        "L1-scale": True,
        "traces-definitions-idle": False,
        "traces-definitions-ragged-sums": True,
    }
    assert "has no workloads" in members[1].fault


def test_names_and_descriptions_stay_text(tmp_path):
    text = "\"\"\"\nraise SystemExit # \\ ''' {x} \r\0"
    inputs = {name: operand | {"description": text} for name, operand in SCALE["inputs"].items()}
    definition = SCALE | {"name": text, "description": text, "inputs": inputs}
    problem = read_problem(written(tmp_path, definition | {"constraints": [text]}))
    assert ast.get_docstring(ast.parse(problem.text), clean=False).count(text) == 5
    assert describe(problem).inputs[0].name == "x"


def test_sorted_keys_give_the_same_operands(tmp_path):
    reference = "def run(x, gain):\n    y, a = gain * x[..., :4], x[:, 0, :1]\n    return y, a"
    outputs = dict(zip("ya", SCALE["outputs"].values(), strict=True))
    definition = SCALE | {"reference": reference, "outputs": outputs}
    clean = describe(read_problem(written(tmp_path, definition)))
    written(tmp_path, json.loads(json.dumps(definition, sort_keys=True)))
    assert describe(read_problem(str(tmp_path))) == clean


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_that_windows_saved_give_the_same_problem(tmp_path, encoding):
    clean = read_problem(written(tmp_path))
    for file in tmp_path.iterdir():
        file.write_text(file.read_text() + "\n \n", encoding, newline="\r\n")
    assert read_problem(str(tmp_path)) == clean


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"inputs": {"x); print(1": tensor("batch")}}, "inputs.* should match pattern"),
        ({"inputs": {"x": tensor("print(1)")}}, r"'print\(1\)', which is not among the axes"),
        ({"inputs": {"x": tensor("batch", dtype="float4_e2m1")}}, "x is float4_e2m1, a type"),
        ({"inputs": {"gain": SCALE["inputs"]["gain"]}}, "No input is a tensor"),
        ({"outputs": {"y": SCALE["inputs"]["gain"]}}, "y is a Python number"),
        ({"axes": SCALE["axes"] | {"half": expr("print(1)")}}, "is no axis, number or arithmetic"),
        ({"axes": SCALE["axes"] | {"half": expr("tokens / 2")}}, "whole number: it gives 2.5"),
        ({"axes": SCALE["axes"] | {"half": expr("half")}}, "it depends on itself"),
        ({"axes": SCALE["axes"] | {"more": VAR}}, "no value to the axis more"),
        ({"reference": "def run(x, gain): x.view(torch.float4_e2m1fn_x2)"}, "computes in FP4"),
        ({"reference": None}, "definition.json is not a definition: 'reference'"),
        ({"reference": "def run(:"}, "reference, line 1 is not valid Python"),
        ({"reference": "def go(x): ..."}, "reference defines no run"),
    ],
)
def test_a_definition_that_cannot_be_judged_is_refused_with_the_cause(tmp_path, change, cause):
    with pytest.raises(UserError, match=cause):
        read_problem(written(tmp_path, SCALE | change))


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("workloads/ragged/sums.jsonl", "\n", "lists no workload"),
        ("workloads/ragged/sums.jsonl", '\n{"axes": ', "sums.jsonl, line 2 is not JSON"),
        ("workloads/ragged/sums.jsonl", '{"axes": {"rows": -1}}', "line 1 .* 'axes.rows'"),
        ("blob/1.safetensors", "version https://git-lfs", "not a safetensors file.*git lfs pull"),
        ("blob/1.safetensors", None, "offsets is stored in 'data/traces/blob/1.safetensors'"),
        ("blob/1.safetensors", {"ends": torch.zeros(4)}, r"int32 \[4\].* has float32 \[4\]"),
        ("blob/1.safetensors", {"other": torch.zeros(4)}, "holds no tensor 'ends'"),
    ],
)
def test_a_damaged_data_set_is_refused_with_the_cause(tmp_path, file, text, cause):
    path = data_set(tmp_path)
    (tmp_path / file).unlink()
    if isinstance(text, str):
        (tmp_path / file).write_text(text)
    elif text:
        save_file(text, tmp_path / file)
    with pytest.raises(UserError, match=cause):
        read_problem(path)
