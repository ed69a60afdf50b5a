"""A whole model's package: an ordinary export for each region, and the code that applies them."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from kerneltui.export import package as region_package
from kerneltui.export.destination import check_destination, write_files
from kerneltui.export.rendering import encoded, environment, identifier
from kerneltui.export.verified import Verified
from kerneltui.present.model import verification_lines
from kerneltui.records.model import Region, Verification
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
    templates = environment(_HERE / "templates")
    for name in ("__init__.py", "README.md"):
        files[name] = encoded(printable(templates.get_template(f"{name}.j2").render(names)))
    write_files(folder, files | {"regions/__init__.py": b""}, force)
    return caveats
