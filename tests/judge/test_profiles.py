"""From the profilers' output to a diagnosis."""

from types import SimpleNamespace

import pytest
import torch

from kerneltui.compile.headers import toolkit_program
from kerneltui.compile.nvrtc import compile_source
from kerneltui.judge import nvidia_tools, stalls, torch_kernels
from kerneltui.judge.judge import Judge
from kerneltui.present.diagnosis import diagnose, floor_text
from kerneltui.records.card import KNOWN_GPUS
from kerneltui.records.measurement import LaunchReport, LineStalls, Setup, SizeSetup, TorchKernel
from tests.engine.standins import INFO

H100 = KNOWN_GPUS["H100"]
KERNELS = {"_Z3runPf": "run"}
SOURCE = """__device__ float get(float* x) { return x[threadIdx.x]; }
__global__ void run(float* x) {
  float v = get(x);
  __syncthreads();
  x[0] = 1 / v;
}"""
# Both are laid out as nvdisasm 13 and Nsight Compute 2026.1 print them.
LISTING = """
//--------------------- .text._Z3runPf --------------------------
        .type           _Z3runPf,@function
_Z3runPf:
.text._Z3runPf:
\t//## File "/a b/kerneltui/v1/vec.cuh", line 40 inlined at "/a b/candidate.cu", line 1
\t//## File "/a b/candidate.cu", line 1 inlined at "/a b/candidate.cu", line 3
\t//## File "/a b/candidate.cu", line 3
        /*0000*/                   LDG.E R4, desc[UR4][R4.64] ;
.L_x_0:
        /*0010*/              @!P0 MUFU.RCP R8, R4 ;
\t//## File "/a b/candidate.cu", line 4
        /*0020*/                   BAR.SYNC.DEFER_BLOCKING 0x0 ;
        .type           $__internal_0_$__cuda_sm20_rcp_rn_f32_slowpath,@function
$__internal_0_$__cuda_sm20_rcp_rn_f32_slowpath:
        /*0030*/                   RET.REL.NODEC R4 `(_Z3runPf) ;
"""
PAGE = """==PROF== Connected to process 1 (python)
"Kernel Name","_Z3runPf",
"Address","Source","All","stall_barrier","stall_long_sb","stall_selected","stall_lg (Not Issued)"
"0x7fd4a325d200","      LDG.E R4, desc[UR4][R4.64]","9","0","0","9","0"
"0x7fd4a325d210","@!P0  MUFU.RCP R8, R4","1,500","0","1,500","0","0"
"0x7fd4a325d220","      BAR.SYNC.DEFER_BLOCKING 0x0","400","400","0","-","300"
"0x7fd4a325d230","      RET.REL.NODEC R4","100","0","100","0","0"
"""


def counters(**percentages):
    rows = ['"ID","Kernel Name","Metric Name","Metric Unit","Metric Value"']
    for unit, value in percentages.items():
        (name,) = (name for name in nvidia_tools._COUNTERS if name.startswith(unit))
        rows.append(f'"0","_Z3runPf","{name}","{"%" if "pct" in name else ""}","{value}"')
    return nvidia_tools.read_profile("\n".join(rows), KERNELS)


def findings(profile=None, **launch):
    launches = [
        LaunchReport(kernel="run", once=True),
        LaunchReport(**{"kernel": "run", "grid": (1320,), "time_us": 50, **launch}),
    ]
    (diagnosis,) = diagnose(launches, H100, profile, SOURCE)
    return diagnosis.findings


def test_stalls_are_added_up_by_the_candidates_own_lines():
    assert stalls.read_stalls(PAGE * 2, LISTING, KERNELS) == (
        LineStalls(kernel="run", line=None, samples={"long_sb": 200}, opcode="RET.REL.NODEC"),
        LineStalls(kernel="run", line=1, samples={"long_sb": 3000}, opcode="MUFU.RCP"),
        LineStalls(
            kernel="run", line=4, samples={"barrier": 800}, opcode="BAR.SYNC.DEFER_BLOCKING"
        ),
    )


def test_a_missing_tool_costs_only_its_own_part():
    assert stalls.read_stalls("==ERROR== Failed to find metric", LISTING, KERNELS) == ()
    (unplaced,) = stalls.read_stalls(PAGE, "// SASS needs nvdisasm.", KERNELS)
    assert (unplaced.line, unplaced.total) == (None, 2000)


@pytest.mark.skipif(not toolkit_program("nvdisasm"), reason="it needs the CUDA toolkit")
def test_the_real_disassembler_gives_the_lines():
    cubin = compile_source(SOURCE, {}, ["run"], "sm_90", line_info=True).cubin
    listing = nvidia_tools.disassemble(cubin, "--print-line-info-inline")
    rows = "".join(f'"{4096 + 16 * n:#x}","NOP","1"\n' for n in range(64))
    every = f'"Kernel Name","_Z3runPf",\n"Address","Source","stall_wait"\n{rows}'
    assert {each.line for each in stalls.read_stalls(every, listing, KERNELS)} >= {1, 4, 5, None}


def test_a_diagnosis_names_the_bound_the_distance_and_the_lines():
    profile = counters(
        gpu__dram=80, lts__throughput=40.2, l1tex__data_bank="3,000", l1tex__data_pipe="4,000"
    )
    sampled = stalls.read_stalls(PAGE, LISTING, KERNELS)
    assert findings(profile.model_copy(update={"stalls": sampled})) == [
        "Bound by DRAM bandwidth, at 80% of peak (L2 bandwidth 40%). To gain more than 1.25×, it "
        "must ask less of that.",
        "Bank conflicts are 75% of its shared memory accesses.",
        "Stalled warps wait for: global memory or an mbarrier (80%); a barrier (20%).",
        "75% of the stalls are at line 1, `__device__ float get(float* x) { return x[threadIdx.x]; "
        "}` (MUFU.RCP waits for global memory or an mbarrier).",
        "20% of the stalls are at line 4, `__syncthreads();` (BAR.SYNC.DEFER_BLOCKING waits for a "
        "barrier).",
    ]


def test_other_bounds():
    assert findings(counters(gpu__dram=25))[0].startswith("Bound by latency, 4.0× from any limit")
    busy = counters(sm__throughput=91, sm__pipe_tensor=90)
    assert findings(busy)[0].startswith("Bound by the tensor cores, at 90%")
    assert findings() == []
    assert findings(grid=(8, 4)) == ["Its grid leaves 100 of the 132 SMs idle."]
    assert "some SMs get 2, and the mean is 1.06" in findings(grid=(140,))[0]
    assert "cost of any launch" in findings(repeats=20)[0]


def test_what_sets_the_floor():
    card = H100.model_copy(update={"copy_gbps": 1000})
    setup = Setup(key="", card=card, problem=INFO, precision="fp32", floor_us=INFO.bytes / 1e6)
    assert floor_text(setup) == "Bandwidth sets the floor."
    sizes = [SizeSetup(size=n, bytes=10**6, flops=0, floor_us=n) for n in (1, 64)]
    assert "floor at 1, and the arith" in floor_text(setup.model_copy(update={"sizes": sizes}))


def test_torchs_kernels_are_gathered_by_name():
    def event(name, start, end, device="CUDA"):
        kind = getattr(torch.autograd.DeviceType, device)
        return torch.autograd.profiler_util.FunctionEvent(0, name, 0, start, end, device_type=kind)

    add = "void at::native::(anonymous namespace)::add<c10::Half>(int)"
    events = [event(add, 9, 11), event("gemm", 0, 8), event(add, 12, 15), event("x", 0, 1, "CPU")]
    assert torch_kernels._by_name(events) == (
        TorchKernel(name="gemm", launches=1, time_us=8),
        TorchKernel(name="add<Half>(int)", launches=2, time_us=5),
    )


@pytest.mark.parametrize("fails", [False, True])
async def test_profiling_torch_costs_only_the_note(fails, problem, in_process, monkeypatch):
    """The CPU's activity stands in for the card's."""
    activity = None if fails else SimpleNamespace(CUDA=torch.profiler.ProfilerActivity.CPU)
    monkeypatch.setattr(torch_kernels, "ProfilerActivity", activity)
    monkeypatch.setattr(torch_kernels, "_by_name", lambda events: {e.name for e in events})
    async with Judge(problem("x.exp()", "torch.rand(64)"), "cpu") as judge:
        findings = await judge._vetted()
        findings.setup = findings.setup.model_copy(update={"card": H100})
        assert ("aten::exp" in await judge.eager_kernels()) is not fails
