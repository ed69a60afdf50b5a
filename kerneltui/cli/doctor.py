"""The `doctor` command."""

import json
from collections.abc import Sequence

import typer

from kerneltui.cli.checkup.finding import Finding, Status
from kerneltui.cli.options import JsonOption


def register(app: typer.Typer) -> None:
    app.command()(doctor)


def doctor(as_json: JsonOption = False) -> None:
    """Check this machine, and say how to mend each fault. Exits 1 if there is one."""
    import asyncio

    from kerneltui.cli.checkup.examination import examine

    findings = asyncio.run(examine(lambda finding: None if as_json else _print(finding)))
    healthy = all(finding.status is not Status.FAULT for finding in findings)
    if as_json:
        print(json.dumps({"ok": healthy, "checks": [finding.fields() for finding in findings]}))
    else:
        print(f"\n{_summary(findings)}")
    raise typer.Exit(0 if healthy else 1)


def _print(finding: Finding) -> None:
    fields = finding.fields()
    print(f"{fields['status']:<9}{fields['name']:<19}{fields['detail']}", flush=True)
    if fields["fix"]:
        print(f"{'':<28}{fields['fix']}", flush=True)


def _summary(findings: Sequence[Finding]) -> str:
    def names(status: Status) -> str:
        return ", ".join(finding.name for finding in findings if finding.status is status)

    faults, optional = names(Status.FAULT), names(Status.OPTIONAL)
    verdict = f"Mend: {faults}." if faults else "No faults."
    return f"{verdict} Optional, and not available: {optional}." if optional else verdict
