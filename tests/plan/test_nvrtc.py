import pytest

from kerneltui.compile.nvrtc import compile_source
from kerneltui.plan.errors import CompileError, PlanError

KERNEL = "\n__global__ void run(float* out) { *out = 1; }\n"


def compiled(source, kernel="run", arch="sm_90", **macros):
    return compile_source(source, macros, [kernel], arch)


@pytest.mark.parametrize(
    "source",
    [
        "constexpr float low = -INFINITY; uint8_t a; __device__ int b = INT_MAX;\n"
        "struct Pair { int a, b; }; static_assert(offsetof(Pair, b) == 4);",
        "#include <cstdint>\n#include <cfloat>\n#include <cmath>\n"
        "float f(std::int64_t a) { return std::exp(FLT_MIN) + M_PI; }",
        "#include <limits>\n#include <algorithm>\n"
        "float f() { return std::max(1.f, std::numeric_limits<float>::lowest()); }",
        '#include "cuda_fp16.h"\n#include <cuda_bf16.h>\n#include <mma.h>\nint a[T + N];',
        "#include <cuda.h>\n__global__ void g(const __grid_constant__ CUtensorMap map) {}",
        "struct alignas(64) CUtensorMap { char bytes[128]; };",
        "#include <cub/cub.cuh>\nfloat f(float v) { using R = cub::BlockReduce<float, 64>;\n"
        "__shared__ R::TempStorage s; return R(s).Sum(v); }",
        "#if 0\n#include <torch/extension.h>\n#endif\n// #include </etc/hostname>",
        "__global__ void g(int* a) { auto f = [&] __device__(int i) { a[i] = i; }; f(1); }",
        "#ifndef T\n#define T 9\n#endif\nstatic_assert(T == 4);",
    ],
    ids=range(10),
)
def test_what_is_ordinary_for_nvcc_compiles_beside_short_macros(source):
    assert compiled(source + KERNEL, T=4, N=3).cubin.startswith(b"\x7fELF")


def test_macros_keep_their_values_and_floats_stay_floats():
    checks = "static_assert(-A == 3 && B > 4e9 && C == 1 && sizeof(D) == 4 && E > 1e100);"
    assert compiled(checks + KERNEL, A=-3, B=2**32, C=True, D=1e-5, E=1e200).cubin


def test_a_kernel_reports_its_signature_and_resources():
    source = """namespace ns { template <int S> __global__ void __launch_bounds__(128)
    __cluster_dims__(2, 1, 1) k(const float* __restrict__ a, float (*b)[4], size_t n) {
      __shared__ float tile[S]; tile[threadIdx.x] = *a; __syncthreads(); **b = tile[n]; } }"""
    kernel = compiled(source, "ns::k<SIZE>", SIZE=64).kernels["ns::k<SIZE>"]
    assert [(p.base, p.is_pointer, p.size) for p in kernel.parameters] == [
        ("float", True, 8),
        ("float", True, 8),
        ("unsigned long", False, 8),
    ]
    assert (kernel.resources.shared_bytes, kernel.most_threads, kernel.cluster) == (
        256,
        128,
        (2, 1, 1),
    )
    assert kernel.resources.registers > 0


def test_compiling_again_gives_the_same_binary_and_report():
    first, again = compiled(KERNEL), compiled(f"// a comment{KERNEL}")
    assert (again.cubin, again.kernels) == (first.cubin, first.kernels)
    assert again.kernels["run"].resources.registers > 0


def test_wgmma_needs_its_architecture():
    source = '__global__ void run() { asm volatile("wgmma.fence.sync.aligned;"); }'
    assert "wgmma" in compiled(source, arch="sm_90a").ptx
    with pytest.raises(CompileError, match="wgmma"):
        compiled(source)


def test_an_error_has_its_line_in_the_candidates_file():
    with pytest.raises(CompileError) as error:
        compiled("#include <cuda_fp16.h>\n#define TWO \\\n 2\nint a = missing;" + KERNEL, T=1)
    assert error.value.line == 4
    assert error.value.reason.startswith('line 4: identifier "missing" is undefined')


def test_redefining_a_plans_macro_is_an_error():
    with pytest.raises(CompileError, match="line 1: the plan already defines T"):
        compiled("#define T 8" + KERNEL, T=4)


@pytest.mark.parametrize("source", ["__device__ void run() {}", "__global__ void walk() {}"])
def test_a_missing_kernel_is_the_plans_fault(source):
    with pytest.raises(PlanError, match="launches run"):
        compiled(source)


@pytest.mark.parametrize(
    "spelling",
    [
        '#include "{file}"',
        "#include <{file}>",
        "#include <cuda/../../../../../../../../../../../..{file}>",
        '#define FILE "{file}"\n#include FILE',
        '#inc\\\nlude "{file}"',
        '#\\\\\n\ninclude "{file}"',
        '#/* */include "{file}"',
        '#/*\n*/include "{file}"',
        '/*\n*/ # include "{file}"',
        '%:include "{file}"',
        '??=include "{file}"',
        '#include_next "{file}"',
        '#import "{file}"',
        'int a;\r#include "{file}"',
        '#line 1 "{file}"\nerror here',
        '# 1 "{file}"\nerror here',
        '#include "notes.txt"',
    ],
)
def test_no_spelling_reads_a_host_file(tmp_path, monkeypatch, spelling):
    file = tmp_path / "notes.txt"
    file.write_text("#error private words\n")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(CompileError) as error:
        compiled(spelling.replace("{file}", str(file)) + KERNEL)
    assert "private" not in error.value.reason


def test_only_the_candidates_own_variables_count_as_its_memory():
    library = "#include <cooperative_groups.h>\n#include <cuda/std/utility>\n"
    body = "assert(out); *out = sinf(*out);"
    own = "__device__ float big[1000]; __constant__ double few[10]; __device__ unsigned n;"
    kernel = "\n__global__ void run(float* out) { %s }"
    assert compiled(library + kernel % body).global_bytes == 0
    using = kernel % "static short local[3]; *out = big[n] + few[n] + local[n]++;"
    assert compiled(library + own + using).global_bytes == 4000 + 80 + 4 + 6
