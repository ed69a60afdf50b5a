"""A whole model's package: an ordinary export for each region, and the code that applies them."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from pprint import pformat

from kerneltui.export import package as region_package
from kerneltui.export.destination import check_destination, write_files
from kerneltui.export.reference import main_module, reference_files
from kerneltui.export.rendering import encoded, environment, identifier
from kerneltui.export.verified import Verified
from kerneltui.present.model import saved_line, verification_lines
from kerneltui.records.model import Region, Verification, Wiring
from kerneltui.records.problem import ProblemSource
from kerneltui.records.text import printable

_HERE = Path(__file__).parent


def usage(folder: Path, verification: Verification | None) -> str:
    has_mode = verification and verification.mode != "default"
    mode = f', mode="{verification.mode}"' if verification and has_mode else ""
    return f"{identifier(folder.resolve().name)}.apply(model{mode})"


def export(
    kernels: Sequence[tuple[Region, Verified]],
    entries: Sequence[str],
    verification: Verification | None,
    folder: Path,
    force: bool = False,
    operator: tuple[ProblemSource, Wiring] | None = None,
) -> list[str]:
    """Returns what its user should know. Without a verification it is the package to verify."""
    check_destination(folder, force)
    files = {f"runtime/{path.name}": path.read_bytes() for path in _HERE.glob("runtime/*.py")}
    folders = {region.name: identifier(region.name) for region, _ in kernels}
    caveats = []
    for region, verified in kernels:
        with tempfile.TemporaryDirectory() as temporary:
            own = Path(temporary, folders[region.name])
            caveats += [f"{region.name}: {each}" for each in region_package.export(verified, own)]
            (own / "pattern.json").write_text(region.pattern)
            paths = filter(Path.is_file, own.rglob("*"))
            files |= {f"regions/{p.relative_to(temporary)}": p.read_bytes() for p in paths}
    names: Mapping[str, object] = {
        "package": identifier(folder.resolve().name),
        "folders": folders,
        "entries": list(entries),
        "patience": verification.patience if verification else 0,
        "usage": usage(folder, verification),
        "verified": ["```text", *verification_lines(verification), "```"] if verification else [],
    }
    sources = {"__init__.py": "__init__.py", "README.md": "README.md"}
    if operator:
        problem, wiring = operator
        sources = {"__init__.py": "operator.py", "README.md": "operator.md"}
        files |= {name: encoded(text) for name, text in reference_files(problem).items()}
        files["runtime/overrides.py"] = files["regions/forward/runtime/overrides.py"]
        names = {**names, "main_module": main_module(problem), "eval_mode": problem.eval_mode}
        names |= {"wiring": pformat(wiring.model_dump(mode="json")), "saved": saved_line(wiring)}
    templates = environment(_HERE / "templates")
    for name, source in sources.items():
        files[name] = encoded(printable(templates.get_template(f"{source}.j2").render(names)))
    write_files(folder, files | {"regions/__init__.py": b""}, force)
    return caveats
