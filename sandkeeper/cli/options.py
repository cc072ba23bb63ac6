"""Options that several commands share."""

from argparse import ArgumentTypeError

import typer

INSTANCE_HELP = "The chart's operator.instance."


def checked_instance(text: str) -> str:
    from sandkeeper import flags

    try:
        return flags.instance(text)
    except ArgumentTypeError as error:
        raise typer.BadParameter(str(error)) from None
