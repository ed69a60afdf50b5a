"""Each command's time on a small and a large input. Run: python benchmarks/commands.py [NAME...]

The sessions hold invented figures, and kernels run on the emulator. CPU time includes the workers,
and says more than wall time does on a busy machine. No judge stays warm, and nothing is kept.
"""

import compileall
import os
import resource
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from kerneltui.records.paths import bundled_kernels  # noqa: E402
from tests.tui import sample  # noqa: E402

RELU = ROOT / "tests" / "judge" / "cases" / "relu"
KERNELS, SESSIONS, PROBLEMS, LAYERS = 5000, 250, 12, 48
STACK = """
import torch
layers = 2
class Model(torch.nn.Sequential):
    def __init__(self):
        layer = lambda: torch.nn.TransformerEncoderLayer(32, 2, 64, 0.0, batch_first=True)
        super().__init__(*(layer() for _ in range(layers)))
def get_inputs():
    return [torch.randn(2, 16, 32)]
"""
SEARCH = "--device cpu --model mailbox --no-bank --session out"
# By command: what follows it for the small input, and for the large one.
COMMANDS = {
    "--version": ("", ""),
    "ls": ("small", "many"),
    "show": ("small", "large"),
    "show --json": ("small", "large"),
    "show --candidate best": ("small", "large"),
    "report -o out.html": ("small", "large"),
    "report -o out.md": ("many/0 many/1", "many/*"),
    "dataset -o out": ("small", "large"),
    "dataset --form pairs -o out": ("many/0", "many/*"),
    "note": ("small hello", "large hello"),
    "configure --patience 9": ("small", "large"),
    "stop": ("small", "large"),
    "step --device cpu --model mailbox --review": ("many/0", "large"),
    "bank list": ("", ""),
    "doctor": ("", ""),
    "describe": ("relu", f"stack.py --set layers={LAYERS}"),
    "capture --device cpu": ("stack.py", f"stack.py --set layers={LAYERS}"),
    f"new {SEARCH}": ("relu", f"stack.py --set layers={LAYERS}"),
    f"run --headless {SEARCH}": ("one", "suite"),
    "check --device cpu": ("relu relu/plain.cu", f"relu {'relu/plain.cu ' * 20}"),
    "bench --device cpu": ("softmax", ""),
    "export -o out": ("conv2d-mailbox --device cpu", "layernorm-mailbox --device cpu"),
}


def make_inputs() -> None:
    sources = [path.read_text() for path in sorted(bundled_kernels().glob("*/*.cu"))]
    sample.small(Path("small"))
    sample.large(Path("large"), KERNELS, sources=sources)
    for number in range(SESSIONS):
        sample.large(Path("many", str(number)), 40, rounds=5, sources=sources)
    shutil.copytree(RELU, "relu")
    Path("stack.py").write_text(STACK)
    for folder, count in (("one", 1), ("suite", PROBLEMS)):
        Path(folder).mkdir()
        for number in range(count):
            text = (RELU / "problem.py").read_text() + f"\nrows = {number + 1}\n"
            Path(folder, f"{number}.py").write_text(text)


def timed(arguments: str) -> str:
    def cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    subprocess.run("rm -rf out out.*", shell=True, check=True)
    wall, before = time.perf_counter(), cpu()
    command = f"{shlex.quote(sys.executable)} -m kerneltui {arguments}"
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    if done.returncode > 1 or "Traceback" in done.stderr:
        raise SystemExit(f"{arguments}: {done.stderr}")
    return f"{cpu() - before:7.2f} ({time.perf_counter() - wall:6.2f})"


def main(names: list[str]) -> None:
    compileall.compile_dir(ROOT / "kerneltui", quiet=1)  # as in an installed package
    make_inputs()
    print(f"{'CPU seconds (wall)':32}{'small':>16}{'large':>18}")
    for command, inputs in COMMANDS.items():
        if not names or command.split()[0] in names:
            figures = [timed(f"{command} {each}") for each in dict.fromkeys(inputs)]
            print(f"{command[:30]:32}{'  '.join(figures)}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for kind in ("CACHE", "DATA", "CONFIG"):
            os.environ[f"KERNELTUI_{kind}_DIR"] = f"{folder}/{kind.lower()}"
        os.environ.update(KERNELTUI_WARM_SECONDS="0", KERNELTUI_FRESH="1")
        main(sys.argv[1:])
