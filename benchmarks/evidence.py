"""What the audit log adds to a run, how long `export` and `verify` take, and what the action adds to the CLI.

Run `python -m benchmarks.evidence [CASES...]` from the repository's root. Times are whole processes.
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
from tests.action.story import BASELINE, ECHO, HARMLESS, Story, config, rows
from tests.audit.support import BOUNDARY
from tests.project import Project, echo_cases


def timed(work, repeats=1):
    """The least wall time and the least CPU time, of this process and its children."""

    def clocks():
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.perf_counter(), time.process_time() + children.ru_utime + children.ru_stime

    times = []
    for _ in range(repeats):
        began = clocks()
        result = work()
        times.append([now - then for now, then in zip(clocks(), began, strict=True)])
        assert getattr(result, "code", 0) == 0, result
    return "{:6.2f} s, CPU {:5.2f} s".format(*map(min, zip(*times, strict=True)))


def megabytes(*paths):
    return f"{sum(path.stat().st_size for path in paths) / 1e6:.3f} MB"


def on_the_command_line(folder, cases):
    """A `recorded` agent costs nothing, which leaves our own share as large as it can be."""
    project, chance = Project(folder), random.Random(1)
    project.rows("cases.jsonl", ({"id": f"c{n}", "input": f"Refund order {n}"} for n in range(cases)))
    outputs = ({"action": "refund", "confidence": chance.randint(750, 999) / 1000} for _ in range(cases))
    project.rows("answers.jsonl", ({"id": f"c{n}", "output": output} for n, output in enumerate(outputs)))
    project.config("cases.jsonl", agent={"type": "recorded", "file": "answers.jsonl"}, contracts=[BOUNDARY])
    project.cli("keygen", "--out", "key")
    print(f"{cases:,} cases, one contract of two assertions")
    print(f"  run            {timed(lambda: project.cli('run'))}")
    decision = compare_runs(read_run(project / ".agentgate/latest.json"), None)
    appending = timed(lambda: log.log_decision(decision, StateFolder(project / "apart/agentgate.yaml")))
    print(f"    the log      {appending}  {megabytes(*folder.glob('.agentgate/audit/audit-*'))}")
    exporting = timed(lambda: project.cli("export", "--key", "key", "--out", "bundle.zip"))
    print(f"  export         {exporting}  {megabytes(project / 'bundle.zip')}")
    print(f"  verify bundle  {timed(lambda: project.cli('verify', 'bundle.zip', '--public-key', 'key.pub'))}")
    print(f"  verify log     {timed(lambda: project.cli('verify'))}")


def in_the_action(folder):
    rule = {"name": "polite", "assertions": [{"not_contains": "darn"}]}
    files = ECHO | {"agentgate.yaml": config(contracts=[rule]), "cases.jsonl": rows(echo_cases(100))}
    with Story(folder) as story:
        main = story.commit(files)
        baseline = decode_run(story.run(main).artifacts[BASELINE]["run.json"], "")
        bodies = build_run_entries(compare_runs(baseline, None))
        times = embedded.MAX_VOLUME_BYTES // len(LogTail().extended(bodies).volume)
        baseline.audit = embedded.embed_log(LogTail().extended(bodies * times))
        story.store(main, encode_run(baseline))
        story.origin.write("../baseline.json", encode_run(baseline))
        print(f"A pull request of 100 cases; the baseline's log is nearly full, with {times} runs")
        print(
            f"  CLI            {timed(lambda: story.origin.cli('run', '--baseline', '../baseline.json'), 3)}"
        )
        (story.origin / ".agentgate").rename(folder / "state")
        pull = story.pull(HARMLESS)
        for name, inputs in (
            ("action", {}),
            ("signing", {"signing-key": SecretKey.generate().encode().decode()}),
        ):
            jobs = [story.job(pull, inputs=inputs) for _ in range(3)]
            print(f"  {name:14} {timed(lambda jobs=jobs: story.execute(jobs.pop()), 3)}")


if __name__ == "__main__":
    gc.set_threshold(50_000, 20, 100)  # As the CLI does, for the append that is timed in this process.
    with tempfile.TemporaryDirectory() as scratch:
        for number in map(int, sys.argv[1:] or (100, 10_000, 100_000)):
            on_the_command_line(Path(scratch, str(number)), number)
        in_the_action(Path(scratch, "action"))
