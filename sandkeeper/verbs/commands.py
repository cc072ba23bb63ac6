"""The verbs' flags, output formats and exit codes.

The controller and the webhook load this file too, so a verb imports its module only when it runs.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sandkeeper.policies.objects import Obj
from sandkeeper.policies.times import parse_duration
from sandkeeper.verbs import text

if TYPE_CHECKING:
    from sandkeeper.verbs.cluster import Cluster

_TAKES_A_VALUE = ("-n", "--namespace", "-o", "--output", "--context", "--kubeconfig")


class Format(StrEnum):
    text = "text"
    json = "json"


class ObjectFormat(StrEnum):
    text = "text"
    json = "json"
    bare = "name"


def _duration(value: str) -> int:
    try:
        return parse_duration(value)
    except ValueError as error:
        raise typer.BadParameter(f"{value!r}: {error}") from None


Name = Annotated[
    str,
    typer.Argument(metavar="NAME", help="A claim, else a Sandbox; or claim/NAME, sandbox/NAME."),
]
Namespace = Annotated[
    str | None, typer.Option("--namespace", "-n", help="Default: the context's namespace.")
]
Context = Annotated[str | None, typer.Option(help="A context of the kubeconfig.")]
Kubeconfig = Annotated[
    Path | None,
    typer.Option(exists=True, dir_okay=False, help="Default: $KUBECONFIG, then ~/.kube/config."),
]
Output = Annotated[Format, typer.Option("--output", "-o", help="The format.")]
ObjectOutput = Annotated[ObjectFormat, typer.Option("--output", "-o", help="The format.")]
Wait = Annotated[bool, typer.Option(help="Return only once it is Ready.")]
Timeout = Annotated[
    int, typer.Option(parser=_duration, metavar="DURATION", help="How long to wait.")
]
_THREE_MINUTES: int = "3m"  # type: ignore[assignment]  # defaults go through the parser too


def status(
    namespace: Namespace = None,
    everywhere: Annotated[
        bool, typer.Option("--all-namespaces", "-A", help="Look in every namespace.")
    ] = False,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Go on showing changes.")] = False,
    limit: Annotated[int, typer.Option(min=0, help="Most nodes and deadlines; 0 for all.")] = 10,
    output: Output = Format.text,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Show pools, the spread over nodes, balloons, and what ends or pauses next."""
    from sandkeeper.verbs import status as verb

    with _connected(kubeconfig, context, namespace) as cluster:
        for report in (
            verb.follow(cluster, everywhere) if watch else [verb.gather(cluster, everywhere)]
        ):
            if watch and output == Format.text:
                text.next_screen()
            _print(report, output, lambda cleaned: verb.render(cleaned, limit))


def explain(
    name: Name,
    namespace: Namespace = None,
    output: Output = Format.text,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Say what a claim or Sandbox waits for, how long it took, and when and why it ends."""
    from sandkeeper.verbs import explain as verb

    with _connected(kubeconfig, context, namespace) as cluster:
        _print(verb.gather(cluster, name), output, verb.render)


def claim(
    pool: Annotated[str, typer.Argument(metavar="POOL", help="A SandboxWarmPool.")],
    name: Annotated[str | None, typer.Option(help="Default: the pool's, and a suffix.")] = None,
    ttl: Annotated[
        int | None,
        typer.Option(parser=_duration, metavar="DURATION", help="Delete it this long after Ready."),
    ] = None,
    wait: Wait = True,
    timeout: Timeout = _THREE_MINUTES,
    namespace: Namespace = None,
    output: ObjectOutput = ObjectFormat.text,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Claim a sandbox from a pool."""
    from sandkeeper.verbs import claim as verb

    with _connected(kubeconfig, context, namespace, timeout) as cluster:
        made = verb.create(cluster, pool, name, ttl, timeout)
        _print(verb.wait(cluster, made, timeout) if wait else made, output, verb.render)


def extend(
    name: Name,
    duration: Annotated[
        int, typer.Argument(parser=_duration, metavar="DURATION", help="Such as 30m or 1h30m.")
    ],
    timeout: Timeout = _THREE_MINUTES,
    namespace: Namespace = None,
    output: ObjectOutput = ObjectFormat.text,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Put off the end of a claim's or Sandbox's TTL."""
    from sandkeeper.verbs import extend as verb

    with _connected(kubeconfig, context, namespace, timeout) as cluster:
        _print(verb.run(cluster, name, duration, timeout), output, verb.render)


def resume(
    name: Name,
    wait: Wait = True,
    timeout: Timeout = _THREE_MINUTES,
    namespace: Namespace = None,
    output: ObjectOutput = ObjectFormat.text,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Start a paused or suspended sandbox, or restart one whose pod has failed or finished."""
    from sandkeeper.verbs import resume as verb

    with _connected(kubeconfig, context, namespace, timeout) as cluster:
        _print(verb.run(cluster, name, timeout, until_ready=wait), output, verb.render)


def doctor(
    namespace: Annotated[
        str | None,
        typer.Option("--namespace", "-n", help="Whose pools and sandboxes to check. Default: all."),
    ] = None,
    _everywhere: Annotated[bool, typer.Option("--all-namespaces", "-A", hidden=True)] = False,
    output: Output = Format.text,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """List what blocks a healthy install or a move from agent-sandbox. Changes nothing."""
    from sandkeeper.verbs import doctor as verb

    with _connected(kubeconfig, context, namespace) as cluster:
        report = verb.gather(cluster, everywhere=namespace is None)
    _print(report, output, verb.render)
    raise typer.Exit(0 if report["ok"] else 1)


VERBS = (status, explain, claim, extend, resume, doctor)


def as_kubectl_reads(arguments: list[str]) -> list[str]:
    """Rewrite kubectl's forms for our parser: `-n=ml status` becomes `status -nml`."""
    words = [re.sub(r"^(-[no])=", r"\1", word) for word in arguments]
    verb = 0
    while verb < len(words) and re.match(
        r"-[noA]|--(namespace|output|context|kubec|all-)", words[verb]
    ):
        verb += 2 if words[verb] in _TAKES_A_VALUE else 1
    return words[verb : verb + 1] + words[:verb] + words[verb + 1 :]


@contextmanager
def _connected(
    kubeconfig: Path | None, context: str | None, namespace: str | None, timeout: int | None = None
) -> Iterator["Cluster"]:
    from sandkeeper.kube.errors import ApiError
    from sandkeeper.verbs.cluster import Cluster, Failure

    try:
        cluster = Cluster(kubeconfig, context, namespace)
        if timeout:
            cluster.client.throttle_seconds = timeout
        yield cluster
    except (ApiError, Failure) as error:
        text.tell(f"error: {error}")
        raise typer.Exit(1) from None
    except KeyboardInterrupt:
        raise typer.Exit(130) from None


def _print(report: Obj, output: str, render: Callable[[Obj], list[str]]) -> None:
    report = text.shallow(report)
    if output == "json":
        typer.echo(json.dumps(report, indent=2))
    else:
        cleaned = text.printable(report)
        typer.echo(text.title(cleaned) if output == "name" else "\n".join(render(cleaned)))
