"""The `gmtrack` command. Commands import what they need when they run, so that `--help` is fast."""

import atexit
import gc
import io
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from gmtrack import __version__
from gmtrack._jit import precompile
from gmtrack.cli.compare import compare_methods
from gmtrack.cli.display import console, error_console
from gmtrack.cli.init import create_scenario_file
from gmtrack.cli.listing import list_names
from gmtrack.cli.reduce import reduce_mixture
from gmtrack.cli.run import run_scenario
from gmtrack.cli.tune import tune_scenario

_GC_THRESHOLD = 100_000  # allocations between collections; more would keep closed figures in memory longer

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command("run")(run_scenario)
app.command("compare")(compare_methods)
app.command("list")(list_names)
app.command("init")(create_scenario_file)
app.command("tune")(tune_scenario)
app.command("reduce")(reduce_mixture)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        console.print(f"gmtrack {__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Gaussian-sum tracking. Start with: gmtrack run ensemble"""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command in `arguments`, or else in `sys.argv`, and exit. Bad input gives status 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # The console's encoding may lack a character of a name.
        sys.stdout.reconfigure(errors="backslashreplace")
    if arguments is None:  # otherwise a program is calling, and the process is not ours
        precompile.allowed = True
        # Importing and compiling create millions of long-lived objects. Scanning them takes seconds.
        gc.set_threshold(_GC_THRESHOLD)
        atexit.register(gc.freeze)
    try:
        app(arguments, prog_name="gmtrack")
    except (ValueError, OSError, MemoryError) as error:
        error_console.print(f"error: {error}", soft_wrap=True)
        sys.exit(1)
    except SystemError as error:  # numba's name for Ctrl-C while a kernel returns
        if not isinstance(error.__cause__, KeyboardInterrupt | SystemError):
            raise
        sys.exit(130)
