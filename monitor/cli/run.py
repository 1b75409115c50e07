"""`logo-monitor run`: start the daemon that monitors live sources."""

from pathlib import Path
from typing import Annotated

import typer

from monitor.cli import output


def _print_schema(is_requested: bool) -> None:
    if is_requested:
        from monitor.daemon.config import build_json_schema

        print(build_json_schema())
        raise typer.Exit


def run_command(
    config_path: Annotated[
        Path, typer.Option("--config", metavar="FILE", help="YAML file of sources and settings.")
    ],
    check_only: Annotated[
        bool, typer.Option("--check", help="Validate the configuration and exit.")
    ] = False,
    print_schema: Annotated[
        bool,
        typer.Option(
            "--schema",
            help="Print the configuration's JSON Schema and exit.",
            callback=_print_schema,
            is_eager=True,
        ),
    ] = False,
) -> None:
    """Monitor live sources until stopped.

    SIGHUP reloads the configuration. SIGTERM or Ctrl-C stores the open exposures and exits.
    """
    from monitor.daemon.config_validation import read_config

    config = read_config(config_path)
    if check_only:
        output.print_info(f"{config_path}: valid")
        return
    from monitor.daemon.logs import configure_logging
    from monitor.daemon.supervisor import run_daemon

    configure_logging()
    if not run_daemon(config_path, config):
        raise typer.Exit(1)
