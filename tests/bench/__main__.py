"""`make bench`: measures a hub of five processes on a Postgres with fsync on, and prints Markdown tables.

Writes the results and a chart to target/bench. Exits with 1 if a response was incorrect, but not for a missed target.
"""

import argparse
import json
import os
import platform
import resource
import signal
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import psutil

from harness import ROOT

from . import (
    bindings,
    chart,
    chunks,
    clients,
    delivery,
    files,
    idle_streams,
    many_agents,
    noisy_neighbor,
    round_trips,
    scale,
    startup,
    tracing,
)
from .environment import LOAD_GENERATOR, Environment, Options
from .report import TABLE_HEADER
from .stores import DurableStores

OUTPUT_DIRECTORY = ROOT / "target/bench"
SECTIONS = {
    "round-trips": round_trips,
    "delivery": delivery,
    "many-agents": many_agents,
    "bindings": bindings,
    "chunks": chunks,
    "idle-streams": idle_streams,
    "files": files,
    "scale": scale,
    "tracing": tracing,
    "startup": startup,
    "clients": clients,
    "noisy-neighbor": noisy_neighbor,
}
SECTIONS_WITHOUT_LOAD_GENERATOR = {"idle-streams", "files", "noisy-neighbor"}


def parse_arguments() -> tuple[list[str], Options]:
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    add_argument = parser.add_argument
    add_argument("--only", nargs="+", choices=SECTIONS, metavar="NAME", help=f"sections to run: {', '.join(SECTIONS)}")
    add_argument("--quick", action="store_true", help="smoke test with minimal sizes; the results are not meaningful")
    add_argument(
        "--python", action="store_true", help="also compare round trips with a server on the official Python SDK"
    )
    add_argument(
        "--seconds", type=float, help="the duration of each run; a noisy tenant's load lasts twice as long (default: 3)"
    )
    add_argument("--rounds", type=int, help="the number of runs per median (default: 3)")
    add_argument(
        "--rows",
        nargs="+",
        choices=noisy_neighbor.LOADS,
        metavar="NAME",
        help=f"noisy-neighbor rows to run, without the other sections: {', '.join(noisy_neighbor.LOADS)}",
    )
    add_argument(
        "--sizes",
        nargs="+",
        choices=noisy_neighbor.SIZE_DIVISORS,
        help="noisy-neighbor sizes to run (default: both, or tenth with --quick)",
    )
    arguments = parser.parse_args()
    if any(value is not None and value <= 0 for value in (arguments.seconds, arguments.rounds)):
        parser.error("--seconds and --rounds must be greater than 0")
    default_seconds, round_count = (0.3, 1) if arguments.quick else (3, 3)
    options = Options(
        arguments.seconds or default_seconds,
        arguments.rounds or round_count,
        arguments.quick,
        arguments.python,
        arguments.rows or list(noisy_neighbor.LOADS),
        arguments.sizes or (["tenth"] if arguments.quick else list(noisy_neighbor.SIZE_DIVISORS)),
    )
    return arguments.only or (["noisy-neighbor"] if arguments.rows else list(SECTIONS)), options


def run_section(environment: Environment, name: str, machine_description: str) -> None:
    """Writes `<name>.json`, so that running one section preserves the results of the others."""
    section, start_time, rows = SECTIONS[name], time.monotonic(), []
    table_header = getattr(section, "TABLE_HEADER", TABLE_HEADER)
    print(f"\n## {name}\n\n{section.__doc__.strip()}\n\n{table_header}", flush=True)
    for row in section.run_benchmark(environment):
        print(row.format_markdown(), flush=True)
        rows.append(row)
    directory = OUTPUT_DIRECTORY / "quick" if environment.options.is_quick else OUTPUT_DIRECTORY
    directory.mkdir(parents=True, exist_ok=True)
    record = {
        "machine": machine_description,
        "options": asdict(environment.options),
        "seconds": time.monotonic() - start_time,
    }
    (directory / f"{name}.json").write_text(json.dumps(record | {"rows": list(map(asdict, rows))}, indent=1))
    if section is round_trips:
        chart.draw_chart(rows, directory / "round-trips.svg")


def main() -> int:
    section_names, options = parse_arguments()
    if set(section_names) - SECTIONS_WITHOUT_LOAD_GENERATOR and not LOAD_GENERATOR.exists():
        sys.exit(f"{LOAD_GENERATOR} is missing: run tests/bench/install.sh")
    # Raise KeyboardInterrupt on SIGTERM, so that the context managers stop the servers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_limit, 65_536), hard_limit))

    start_time = time.monotonic()
    # Not under /tmp, which may be a tmpfs, where fsync is a no-op.
    with tempfile.TemporaryDirectory(prefix="hub-bench-", dir=os.environ.get("TMPDIR") or "/var/tmp") as directory:
        Path(directory).chmod(0o711)
        with closing(DurableStores(Path(directory))) as stores:
            stores.start()
            machine_description = (
                f"{os.cpu_count()} cores ({platform.machine()}), {psutil.virtual_memory().total / 2**30:.0f} GiB, "
                f"Postgres {stores.execute_sql('SHOW server_version').split()[0]}"
            )
            print(
                f"{machine_description}. Medians of {options.round_count} runs of {options.seconds:g} s, interleaved."
            )
            environment = Environment(stores, options)
            for name in section_names:
                run_section(environment, name, machine_description)
    duration = time.monotonic() - start_time
    print(f"\n{environment.checked_count:,} responses, {environment.failed_count:,} failed ({duration:.0f} s).")
    return int(environment.failed_count > 0)


sys.exit(main())
