"""The `jaxdoa` command: parsing and printing, and the only place that sets flags or caches."""

import gc
import io
import os
import sys
from pathlib import Path

import jax
import typer
from platformdirs import user_cache_path

from jaxdoa.cli.calibrate import calibrate
from jaxdoa.cli.demo import demo
from jaxdoa.cli.design import design
from jaxdoa.cli.each import each
from jaxdoa.cli.inspect import inspect
from jaxdoa.cli.locate import locate
from jaxdoa.cli.papers import papers
from jaxdoa.cli.study import bound, study
from jaxdoa.cli.track import track
from jaxdoa.cli.trial import simulate_trial
from jaxdoa.core.errors import InputError
from jaxdoa.core.execution.devices import THREADS_PER_CPU_DEVICE, count_cores
from jaxdoa.core.execution.traces import heal_damaged_programs, keep_traces
from jaxdoa.estimators.table import METHODS, SHIPPED

# Tracing a solver makes millions of objects, and Python's default is to stop after every 700.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000

app = typer.Typer(
    help="Find the direction of sources with real sensor arrays.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    demo,
    locate,
    track,
    each,
    calibrate,
    inspect,
    simulate_trial,
    study,
    bound,
    design,
    papers,
):
    app.command()(command)


def main() -> None:
    """Run a command. Bad input ends it with one message and a non-zero exit."""
    # What was imported lives to the end, so the collector need not search it again and again.
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    # Redirected output has the locale's encoding, which may lack a file's name, or even "°".
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    _use_every_core()
    _keep_compiled_programs()
    if sys.argv[1:2] in (["demo"], ["locate"], ["track"], ["each"], ["calibrate"]):
        _compile_sooner()
    try:
        app()
    except (InputError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(1)
    except MemoryError as error:
        typer.echo(f"Error: There is not enough memory. {error}", err=True)
        sys.exit(1)
    finally:
        # Nor need it search the traced programs on the way out.
        gc.freeze()


def _use_every_core() -> None:
    if jax.config.jax_num_cpu_devices < 1:  # type: ignore[attr-defined]
        jax.config.update("jax_num_cpu_devices", count_cores())
    threads = THREADS_PER_CPU_DEVICE * max(2, jax.config.jax_num_cpu_devices)  # type: ignore[attr-defined]
    os.environ.setdefault("PJRT_NPROC", str(threads))


def _compile_sooner() -> None:
    # These commands wait longest for the compiler, which takes under half the time without these.
    savings = "xla_cpu_disable_new_fusion_emitters,xla_cpu_disable_loop_unrolling"
    os.environ.setdefault("XLA_FLAGS", f"--xla_backend_extra_options={savings}")


def _keep_compiled_programs() -> None:
    # Whoever can write to the cache can run code as the user, so it lies in the user's own folder.
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(user_cache_path("jaxdoa")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
    heal_damaged_programs()
    # A method that a script has registered may have changed since, and we could not tell.
    are_shipped, settings = METHODS.keys() == SHIPPED, jax.config.values
    folder = settings["jax_compilation_cache_dir"]
    if are_shipped and settings["jax_enable_compilation_cache"] and folder and "://" not in folder:
        keep_traces(Path(folder, "jaxdoa-traces"))
