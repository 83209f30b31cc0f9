"""Times the audit log's share of a run, `export` and `verify`, and what the action adds to the CLI.

Run `python -m benchmarks.evidence [CASES...]` from the repository's root. Whole processes are timed.
"""

import gc
import random
import resource
import sys
import tempfile
import time
from pathlib import Path

from agentgate.audit import embedded, log
from agentgate.audit.chain import LogTail
from agentgate.audit.entries import build_run_entries
from agentgate.audit.minisign import SecretKey
from agentgate.gate.change_gate import compare_runs
from agentgate.store.runs import decode_run, encode_run, read_run
from agentgate.store.state import StateFolder
from tests.action.scenario import BASELINE, ECHO, HARMLESS, Scenario, config, rows
from tests.audit.support import BOUNDARY
from tests.project import Project, echo_cases


def format_best_time(work, repeats=1):
    """Run `work`, and format the lowest wall time and CPU time of this process and its children."""

    def read_clocks():
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.perf_counter(), time.process_time() + children.ru_utime + children.ru_stime

    times = []
    for _ in range(repeats):
        start = read_clocks()
        result = work()
        times.append([now - then for now, then in zip(read_clocks(), start, strict=True)])
        assert getattr(result, "code", 0) == 0, result
    return "{:6.2f} s, CPU {:5.2f} s".format(*map(min, zip(*times, strict=True)))


def format_size(*paths):
    return f"{sum(path.stat().st_size for path in paths) / 1e6:.3f} MB"


def measure_cli(folder, cases):
    """Time the commands with a `recorded` agent. It costs nothing, so agentgate's share is at its largest."""
    project = Project(folder)
    rng = random.Random(1)
    project.rows("cases.jsonl", ({"id": f"c{n}", "input": f"Refund order {n}"} for n in range(cases)))
    outputs = ({"action": "refund", "confidence": rng.randint(750, 999) / 1000} for _ in range(cases))
    project.rows("answers.jsonl", ({"id": f"c{n}", "output": output} for n, output in enumerate(outputs)))
    project.config("cases.jsonl", agent={"type": "recorded", "file": "answers.jsonl"}, contracts=[BOUNDARY])
    project.cli("keygen", "--out", "key")
    print(f"{cases:,} cases, one contract of two assertions")
    print(f"  run            {format_best_time(lambda: project.cli('run'))}")
    decision = compare_runs(read_run(project / ".agentgate/latest.json"), None)
    append_time = format_best_time(
        lambda: log.log_decision(decision, StateFolder(project / "apart/agentgate.yaml"))
    )
    print(f"    the log      {append_time}  {format_size(*folder.glob('.agentgate/audit/audit-*'))}")
    export_time = format_best_time(lambda: project.cli("export", "--key", "key", "--out", "bundle.zip"))
    print(f"  export         {export_time}  {format_size(project / 'bundle.zip')}")
    verify_time = format_best_time(lambda: project.cli("verify", "bundle.zip", "--public-key", "key.pub"))
    print(f"  verify bundle  {verify_time}")
    print(f"  verify log     {format_best_time(lambda: project.cli('verify'))}")


def measure_action(folder):
    rule = {"name": "polite", "assertions": [{"not_contains": "darn"}]}
    files = ECHO | {"agentgate.yaml": config(contracts=[rule]), "cases.jsonl": rows(echo_cases(100))}
    with Scenario(folder) as story:
        main = story.commit(files)
        baseline = decode_run(story.run(main).artifacts[BASELINE]["run.json"], "")
        entries = build_run_entries(compare_runs(baseline, None))
        runs_in_log = embedded.MAX_VOLUME_BYTES // len(LogTail().extended(entries).volume)
        baseline.audit = embedded.embed_log(LogTail().extended(entries * runs_in_log))
        story.store(main, encode_run(baseline))
        story.origin.write("../baseline.json", encode_run(baseline))
        print(f"A pull request of 100 cases; the baseline's log is nearly full, with {runs_in_log} runs")
        cli_time = format_best_time(lambda: story.origin.cli("run", "--baseline", "../baseline.json"), 3)
        print(f"  CLI            {cli_time}")
        (story.origin / ".agentgate").rename(folder / "state")
        pull = story.pull(HARMLESS)
        for name, inputs in (
            ("action", {}),
            ("signing", {"signing-key": SecretKey.generate().encode().decode()}),
        ):
            jobs = [story.job(pull, inputs=inputs) for _ in range(3)]
            print(f"  {name:14} {format_best_time(lambda jobs=jobs: story.execute(jobs.pop()), 3)}")


if __name__ == "__main__":
    # Appending to the log is timed in this process, so it gets the CLI's garbage collector settings.
    gc.set_threshold(50_000, 20, 100)
    with tempfile.TemporaryDirectory() as scratch:
        for number in map(int, sys.argv[1:] or (100, 10_000, 100_000)):
            measure_cli(Path(scratch, str(number)), number)
        measure_action(Path(scratch, "action"))
