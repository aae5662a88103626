"""`make chaos`: runs the fault test and prints the results. Exits with 1 if an invariant was violated."""

import argparse
import gc
import statistics
import sys
import time
from collections import Counter
from dataclasses import fields
from functools import partial
from pathlib import Path

from harness import ROOT

from .checker import check_invariants
from .faults import FAULT_INJECTORS, select_fault_kinds
from .record import Record
from .run import RunConfig, run_fault_test
from .stores import start_stores

RESUME_TIMEOUT_SECONDS = 5


def print_summary(record: Record) -> None:
    state_counts = Counter(task.state for task in record.tasks.values())
    summary_rows = {
        "tasks": f"{len(record.tasks)} {dict(state_counts)}",
        "claims": f"{len(record.claims)}, of which {sum(claim.term[1] > 1 for claim in record.claims)} redelivered",
        "updates accepted": sum(update.was_accepted for update in record.updates),
        "updates rejected": sum(not update.was_accepted for update in record.updates),
        "child tasks": sum(task.parent is not None for task in record.tasks.values()),
        "children rejected": dict(Counter(rejection.error_code for rejection in record.rejected_children)),
        "delays": dict(Counter(delay.option for delay in record.delays)),
        "lapsed leases": len(record.lapses),
        "files": len(record.uploads),
        "inbox items": sum(map(len, record.streamed_items.values())),
        "reported gaps": len(record.gap_reports),
        "subscriptions": len(record.subscriptions),
        "unauthorized reads": len(record.unauthorized_reads),
        "retries": dict(record.retry_counts),
        "faults": len(record.faults),
    }
    for label, value in summary_rows.items():
        print(f"{label:20} {value}")
    print(f"\n{'seconds to resume':26} count median    max")
    for kind in [*FAULT_INJECTORS, "all"]:
        if delays := [fault.max_resume_delay for fault in record.faults if kind in (fault.kind, "all")]:
            print(f"{kind:26} {len(delays):5} {statistics.median(delays):6.2f} {max(delays):6.2f}")


def main() -> int:
    parser = argparse.ArgumentParser(prog="chaos", description=__doc__)
    for option in fields(RunConfig):
        flag = f"--{option.name.replace('_', '-')}"
        parser.add_argument(flag, type=option.type, default=option.default, help="default: %(default)r")
    parser.add_argument("--out", type=Path, default=ROOT / "target/chaos", help="directory for the record and the logs")
    options = vars(parser.parse_args())
    if not select_fault_kinds(options["only"]):
        parser.error(f"--only matches none of: {', '.join(FAULT_INJECTORS)}")
    output_directory = options.pop("out")
    output_directory.mkdir(parents=True, exist_ok=True)

    # A full garbage collection traverses the whole record, and its pause would be measured as hub latency.
    gc.set_threshold(10_000, 10, sys.maxsize >> 33)
    started_at = time.monotonic()
    with start_stores(log_directory=output_directory) as stores:
        record = run_fault_test(stores, RunConfig(**options), partial(print, flush=True))
    record.write_json(output_directory / "record.json")

    print(f"\nSeed {options['seed']}, {time.monotonic() - started_at:.0f} s. Record and logs: {output_directory}\n")
    print_summary(record)
    print()
    violations_by_invariant = check_invariants(record, RESUME_TIMEOUT_SECONDS)
    for invariant, violations in violations_by_invariant.items():
        print(f"{invariant.replace('_', ' '):32} {f'VIOLATED {len(violations)} times' if violations else 'passed'}")
        for violation in violations[:10]:
            print(f"    {violation}")
    return int(any(violations_by_invariant.values()))


if __name__ == "__main__":
    sys.exit(main())
