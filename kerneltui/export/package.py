"""Exporting a kernel into a package. It loads no torch, and runs none of the problem's code."""

from pathlib import Path

from kerneltui.export.contents import caveats, package_files
from kerneltui.export.destination import Manifest, locked, read_manifest, write_files
from kerneltui.export.packaged import Packaged, check_unedited, packaged, stored_kernels
from kerneltui.export.recompiling import compiled_again
from kerneltui.export.verified import Verified
from kerneltui.problem.sharing.sources import is_same_code, used_part
from kerneltui.records.errors import UserError
from kerneltui.records.problem import ProblemSource

_START_ANEW = "Choose another folder, or pass --force to replace all that it holds."


def export(verified: Verified, folder: Path, *, force: bool = False) -> list[str]:
    """Adds it to the package there, in the place of any kernel for the same GPU and range.

    With `force` it starts the package anew. Returns what its user should know before relying on it,
    which the README says too. Blocks while it compiles, so call it from a thread in an app.
    """
    held_kernels(folder, force, verified.problem)
    new, name = packaged(verified, compiled_again(verified)), folder.resolve().name
    _ = new.blueprint  # it may be refused, and then no folder is made
    with locked(folder):  # exports on several GPUs may end together
        held = held_kernels(folder, force, verified.problem)
        kept = [kernel for kernel in held if kernel.folder != new.folder]
        _check_neighbours(folder, kept, new)
        write_files(folder, package_files([*kept, new], name), force, may_update=True)
    notes = [f"It replaces the package's kernel for {new.title}."] if len(kept) < len(held) else []
    notes += [f"The package also has a kernel for {kernel.title}." for kernel in kept]
    return [*notes, *caveats(new, name)]


def held_kernels(folder: Path, force: bool, problem: ProblemSource | None = None) -> list[Packaged]:
    """Those that an export would join. Raises UserError unless one of the problem may go there."""
    manifest = read_manifest(folder)
    if force or not manifest:
        return []
    _check_is_package(folder, manifest, _START_ANEW)
    held = stored_kernels(folder, manifest)
    if held and problem and (difference := _difference(held[0].facts.problem, problem)):
        raise UserError(
            f"{folder} holds a kernel for {held[0].facts.problem.name}, and this one's problem has "
            f"{difference}. {_START_ANEW}"
        )
    return held


def read_package(folder: Path) -> list[Packaged]:
    """Its kernels, as they were exported."""
    if not (manifest := read_manifest(folder, advice="Name an exported package.")):
        raise UserError(f"There is no exported package at {folder}.")
    _check_is_package(folder, manifest, "Export it again as a torch package, with --force.")
    check_unedited(folder, manifest, kernels := stored_kernels(folder, manifest))
    return kernels


def _check_is_package(folder: Path, manifest: Manifest, advice: str) -> None:
    if "kernels/__init__.py" not in manifest.files:
        is_older = "plan.py" in manifest.files
        kind = "an earlier release, which kept no verdict with it" if is_older else "another format"
        raise UserError(f"{folder} holds an export of {kind}. {advice}")


def _difference(held: ProblemSource, new: ProblemSource) -> str | None:
    def dynamic_names(problem: ProblemSource) -> set[str]:
        return set(problem.dynamic.names if problem.dynamic else ())

    if not is_same_code(held, used_part(new)):
        return "other code"
    if held.overrides != new.overrides:
        return "other --set values; one package serves several sizes through --dynamic"
    if held.eval_mode != new.eval_mode:
        return "another mode (--eval)"
    return "other dynamic sizes" if dynamic_names(held) != dynamic_names(new) else None


def _check_neighbours(folder: Path, kept: list[Packaged], new: Packaged) -> None:
    """One operator stands for them all."""

    def interface(kernel: Packaged) -> tuple[object, ...]:
        made, info = kernel.blueprint, kernel.facts.setup.problem
        updated = info.updated_inputs, info.updated_buffers, info.checked_buffers
        return made.inputs, made.parameters, made.outputs, updated, info.aliases, info.needs_grad

    if manifest := kept and read_manifest(folder):
        check_unedited(folder, manifest, kept)
    for kernel in kept:
        if interface(kernel) != interface(new):
            raise UserError(
                f"The kernel for {kernel.title} in {folder} takes or updates other tensors than "
                f"this one. {_START_ANEW}"
            )
