"""The files of an exported package."""

import hashlib
import keyword
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import jinja2

from kerneltui.export.launches import Written, written_launches
from kerneltui.export.reference import main_module, reference_files
from kerneltui.export.verified import Verified
from kerneltui.judge import bounds
from kerneltui.judge.compiler import Compiled
from kerneltui.records.base import digest
from kerneltui.records.measurement import Precision
from kerneltui.records.text import format_percent, format_time, printable

_HERE = Path(__file__).parent


@dataclass(frozen=True)
class Contents:
    verified: Verified
    compiled: Compiled
    folder_name: str

    @cached_property
    def launches(self) -> list[Written]:
        return list(written_launches(self.compiled, self.verified.setup.card))

    @property
    def is_importable(self) -> bool:
        return self.folder_name.isidentifier() and not keyword.iskeyword(self.folder_name)

    @property
    def package(self) -> str:
        return self.folder_name if self.is_importable else _identifier(self.folder_name)


def package_files(contents: Contents) -> dict[str, bytes]:
    verified, compiled = contents.verified, contents.compiled
    texts = {"kernel.cu": verified.source, **reference_files(verified.problem)}
    files = {name: _encoded(text) for name, text in texts.items()}
    files["kernel.cubin"] = compiled.job.build.binary.cubin
    sha256 = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    for path in sorted((_HERE / "runtime").glob("*.py")):
        files[f"runtime/{path.name}"] = path.read_bytes()
    # torch.compile caches by the operator's name, so whatever could change its work goes in.
    identity = digest(*files.values(), compiled.fingerprint, verified.setup.key)
    names = {
        **vars(verified),
        "info": verified.setup.problem,
        "resolved": compiled.resolved,
        "launches": contents.launches,
        "package": contents.package,
        "main_module": main_module(verified.problem),
        "op_name": f"{_identifier(verified.problem.name)}_{identity[:8]}",
        "sha256": sha256,
        "caveats": list(caveats(contents)),
        "flags": shlex.join(_flags(verified)),
        "tolerance": _tolerance(verified),
        "baselines_us": verified.setup.baselines_us | verified.measurement.baselines_us,
    }
    environment = _environment()
    for template in environment.list_templates(extensions=["j2"]):
        text = environment.get_template(template).render(names)
        files[template.removesuffix(".j2")] = _encoded(printable(text))
    return files


def caveats(contents: Contents) -> Iterator[str]:
    info, measurement = contents.verified.setup.problem, contents.verified.measurement
    if not contents.is_importable:
        yield f"Python cannot import this folder's name. Rename it to {contents.package}."
    if info.updated_buffers:
        yield (
            f"The reference updates {', '.join(info.updated_buffers)}, and the kernel does not. So "
            "ModelNew runs the reference until you set `model.skip_buffer_updates = True`. For "
            "inference, search with --eval."
        )
    passed = {name for launch in contents.launches for name in launch.tensors}
    ignored = {tensor.name for tensor in info.parameters} - passed - set(info.updated_buffers)
    if ignored:
        yield f"The kernel never reads {', '.join(sorted(ignored))}: other values change nothing."
    if measurement.precision is Precision.PAPER:
        yield "It was only checked by allclose at 1e-2 on the given inputs, which proves little."
    if measurement.under_floor:
        yield "Its time is under the floor, faster than the card should allow: doubt it."
    if measurement.fingerprint != contents.compiled.fingerprint:
        yield (
            "This is another build than the one that was judged, as happens with another version "
            "of NVRTC or kerneltui. Run the package's test first."
        )


def _flags(verified: Verified) -> Iterator[str]:
    """Those that have `export` judge the kernel as it was judged."""
    yield from ("--precision", verified.setup.precision)
    yield from ["--eval"] * verified.problem.eval_mode
    for flag, values in (("--set", verified.problem.overrides), ("--define", verified.tuned)):
        for name, value in values.items():
            yield from (flag, f"{name}={value}")


def _tolerance(verified: Verified) -> float:
    """Twice the judge's bound on the given inputs: the test compares two runs that both round."""
    setup, trials = verified.setup, verified.measurement.trials
    if setup.precision is Precision.PAPER:
        return bounds.PAPER_TOLERANCE
    floor = bounds.floor(setup.precision, setup.problem.longest_reduction, shifted=False).norm
    return 2 * max([floor, *(trial.bound or 0 for trial in trials[:1])])


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE / "templates"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "py": repr,
        "identifier": _identifier,
        "time": format_time,
        "percent": format_percent,
    }
    return environment


def _identifier(text: str) -> str:
    name = re.sub(r"\W+", "_", text, flags=re.ASCII).strip("_")
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"op_{name}"


def _encoded(text: str) -> bytes:
    return text.replace("\r\n", "\n").encode(errors="replace")
