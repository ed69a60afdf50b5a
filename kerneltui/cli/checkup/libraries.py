"""What the probes' facts mean: for the driver, torch, CuPy and the two compilers."""

import re
from collections.abc import Iterator

from kerneltui.cli.checkup.finding import Finding, Status, fault_if
from kerneltui.cli.checkup.probes import Facts
from kerneltui.compile.nvrtc import INSTALL_HINT
from kerneltui.device.emulator import toolchain

_OLDEST_CUDA = 12
_OLDEST_TORCH = (2, 9)
_OLDEST_CUPY = (14,)
_HEADER_WHEELS = {"cuda_fp16.h": "cudart", "mma.h": "cudart,crt", "cub/cub.cuh": "cudart,cccl"}


def check_driver(driver: Facts) -> Finding:
    if "error" in driver:
        fix = "See what nvidia-smi says. After an update of the driver, reboot."
        return Finding("driver", Status.FAULT, f"it does not start: {driver['error']}", fix)
    if not driver["cuda"]:
        fix = "If there is a GPU, install its driver; start a container with --gpus all."
        return Finding("driver", Status.OPTIONAL, "no NVIDIA driver, so kernels are emulated", fix)
    if not driver["cards"]:
        fix = "If there is a GPU, check CUDA_VISIBLE_DEVICES and nvidia-smi."
        return Finding("driver", Status.OPTIONAL, "it shows no GPU, so kernels are emulated", fix)
    cards = ", ".join(map(_card_text, driver["cards"]))
    detail = f"CUDA {driver['cuda']}; {cards}"
    if _major(driver) < _OLDEST_CUDA:
        return Finding("driver", Status.FAULT, detail, "Update it to version 525 or newer.")
    return Finding("driver", Status.OK, detail)


def check_torch(torch: Facts, driver: Facts) -> Finding:
    build = f"built for CUDA {_major(driver)}" if driver.get("cards") else "any build"
    fix = f"Install torch {_spelled(_OLDEST_TORCH)} or newer, {build}."
    if "error" in torch:
        return Finding("torch", Status.FAULT, f"it does not load: {torch['error']}", fix)
    detail = f"{torch['version']}, " + (f"CUDA {torch['cuda']}" if torch["cuda"] else "CPU only")
    if _numbers(torch["version"]) < _OLDEST_TORCH:
        return Finding("torch", Status.FAULT, f"{detail}, is too old", fix)
    if driver.get("cards") and not torch["sees_card"]:
        return Finding("torch", Status.FAULT, f"{detail}, cannot use the GPU", fix)
    return Finding("torch", Status.OK, detail)


def check_cupy(cupy: Facts, driver: Facts) -> Finding:
    status, fix = fault_if(bool(driver.get("cards"))), _install(driver)
    if "error" in cupy:
        return Finding("cupy", status, f"it does not load: {cupy['error']}", fix)
    detail = f"{cupy['version']}, CUDA {cupy['cuda']}"
    if _numbers(cupy["version"]) < _OLDEST_CUPY:
        return Finding("cupy", status, f"{detail}, is older than {_spelled(_OLDEST_CUPY)}", fix)
    if _outruns(cupy, driver):
        fix = f"Uninstall cupy-cuda{cupy['cuda']}x. {fix}"
        return Finding("cupy", status, f"{detail}, is too new for the driver", fix)
    return Finding("cupy", Status.OK, detail)


def check_nvrtc(nvrtc: Facts, driver: Facts) -> Finding:
    if "error" in nvrtc:
        return Finding("nvrtc", Status.FAULT, _without_hint(nvrtc["error"]), _install(driver))
    if _outruns(nvrtc, driver):
        detail = f"{nvrtc['cuda']} makes code that the driver is too old to load"
        return Finding("nvrtc", Status.FAULT, detail, _install(driver))
    known = nvrtc["architectures"]
    cards = [card["capability"] for card in driver.get("cards", ())]
    if cards and not set(cards) & set(known):
        fix = "Install kerneltui[cu12]." if cards[0] < min(known) else "Update NVRTC."
        detail = f"{nvrtc['cuda']} cannot compile for sm_{cards[0]}"
        return Finding("nvrtc", Status.FAULT, detail, fix)
    return Finding("nvrtc", Status.OK, f"{nvrtc['cuda']}, for sm_{min(known)} to sm_{max(known)}")


def check_headers(nvrtc: Facts) -> Iterator[Finding]:
    for header, wheels in _HEADER_WHEELS.items():
        if "error" in nvrtc:
            yield Finding(header, Status.SKIPPED, "needs nvrtc")
        elif complaint := nvrtc["headers"][header]:
            extras = wheels if _major(nvrtc) > _OLDEST_CUDA else wheels.replace("crt", "nvcc")
            wanted = f"cuda-toolkit[{extras}]=={nvrtc['cuda']}.*"
            fix = f"Install '{wanted}', or set CUDA_HOME to a toolkit of that version."
            yield Finding(header, Status.FAULT, f"it does not compile: {complaint}", fix)
        else:
            yield Finding(header, Status.OK, "compiles")


def check_host_compiler(compiler: Facts, driver: Facts) -> Finding:
    """Only the emulator uses it."""
    if "error" in compiler:
        status, detail = fault_if(not driver.get("cards")), _without_hint(compiler["error"])
        return Finding("host-compiler", status, detail, toolchain.INSTALL_HINT)
    return Finding("host-compiler", Status.OK, compiler["identity"])


def _card_text(card: Facts) -> str:
    mode = ", in exclusive-process mode" if card.get("is_exclusive") else ""
    return f"{card['name']} (sm_{card['capability']}{mode})"


def _install(driver: Facts) -> str:
    if not driver.get("cards"):
        return INSTALL_HINT
    return f"Install kerneltui[{'cu13' if _major(driver) > _OLDEST_CUDA else 'cu12'}]."


def _without_hint(message: str) -> str:
    return message.replace(INSTALL_HINT, "").replace(toolchain.INSTALL_HINT, "")


def _outruns(library: Facts, driver: Facts) -> bool:
    """Within a major version of CUDA, any driver loads any cubin."""
    return bool(driver.get("cards")) and _major(library) > _major(driver)


def _major(facts: Facts) -> int:
    return _numbers(facts["cuda"])[0]


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def _spelled(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))
