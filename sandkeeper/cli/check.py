"""`sandkeeper check`: the webhook's rules with no cluster."""

import json
import sys
import time
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from sandkeeper.policies.objects import Obj, dig
from sandkeeper.policies.violation import Violation


class Output(StrEnum):
    text = "text"
    json = "json"


def check(
    filename: Annotated[
        list[Path],
        typer.Option(
            "--filename",
            "-f",
            exists=True,
            allow_dash=True,
            help="A file, a folder, or - for standard input; repeatable.",
        ),
    ],
    recursive: Annotated[
        bool, typer.Option("--recursive", "-R", help="Read the folders inside a folder too.")
    ] = False,
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", help="For objects that name none.")
    ] = "default",
    output: Annotated[Output, typer.Option("--output", "-o", help="The format.")] = Output.text,
) -> None:
    """Check manifests by the webhook's rules, with no cluster. Exits 1 on a fault."""
    from sandkeeper.policies.admission.offline import Manifests, is_ours

    found, unreadable = _read(filename, recursive)
    manifests = Manifests([obj for _, obj in found], namespace)
    objects, needs_cluster = [], {"SandboxPolicies that are not in the input"}
    for source, obj in (each for each in found if is_ours(each[1])):
        verdict = manifests.judge(obj, time.time())
        needs_cluster.update(verdict.unchecked)
        name = dig(obj, "metadata", "name") or dig(obj, "metadata", "generateName", default="")
        objects.append(
            {
                "file": source,
                "kind": str(obj.get("kind", "")),
                "namespace": manifests.namespace_of(obj),
                "name": str(name),
                "faults": [each._asdict() for each in verdict.faults],
                "warnings": [each._asdict() for each in verdict.warnings],
            }
        )
    report: Obj = {
        "ok": not unreadable and not any(each["faults"] for each in objects),
        "objects": objects,
        "unreadable": unreadable,
        "skipped": len(found) - len(objects),
        "needsCluster": sorted(needs_cluster) if objects else [],
    }
    print(json.dumps(report, indent=2) if output == Output.json else _as_text(report))
    raise typer.Exit(0 if report["ok"] else 1)


def _read(paths: list[Path], recursive: bool) -> tuple[list[tuple[str, Obj]], list[Obj]]:
    """Each object with its file, and the files that could not be read."""
    from sandkeeper.cli.manifests import MAX_BYTES, Unreadable, files_in, parse

    found, unreadable = [], []
    for path in (each for given in paths for each in files_in(given, recursive=recursive)):
        try:
            with sys.stdin.buffer if str(path) == "-" else path.open("rb") as stream:
                found += [(str(path), obj) for obj in parse(stream.read(MAX_BYTES + 1))]
        except (Unreadable, OSError, ValueError) as error:
            unreadable.append({"file": str(path), "error": str(error)})
    if not found and not unreadable:
        # A failed `helm template` upstream in the pipe must not pass for a clean result.
        cause = "no objects were found; for folders inside a folder, add -R"
        unreadable.append({"file": ", ".join(map(str, paths)), "error": cause})
    return found, unreadable


def _as_text(report: Obj) -> str:
    objects = report["objects"]
    lines = [f"{each['file']}: error: {each['error']}" for each in report["unreadable"]]
    for each in objects:
        where = f"{each['file']}: {each['kind']}/{each['name']}"
        lines += [f"{where}: error: {Violation(**fault)}" for fault in each["faults"]]
        lines += [f"{where}: warning: {Violation(**warning)}" for warning in each["warnings"]]
    errors = len(report["unreadable"]) + sum(len(each["faults"]) for each in objects)
    warnings = sum(len(each["warnings"]) for each in objects)
    lines.append(
        f"Checked: {len(objects)}, errors: {errors}, warnings: {warnings}, "
        f"other kinds skipped: {report['skipped']}"
    )
    if report["needsCluster"]:
        lines.append("These need a cluster (kubectl apply --dry-run=server):")
        lines += [f"  {what}" for what in report["needsCluster"]]
    return "\n".join(lines)
