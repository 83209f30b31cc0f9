"""Times the workspace page of a large suite: writing it, and using it in Chromium.

python -m benchmarks.page [--cases N] [--runs N]

The runs are real. The agent has two tools and is flaky on one case in twenty. In the last run it has a bug.
"""

import argparse
import gc
import sys
import tempfile
import time

from agentgate.api.stored_runs import find_run
from agentgate.report.page.render import render_page
from benchmarks.speed.harness import time_process
from tests.project import Project
from tests.report.browser import chromium

AGENT = """
order = int(text.split()[3])
amount = 2500 if os.environ.get("BUG") and order % 400 == 1 else 25
calls = [
    {"name": "lookup_order", "args": {"order": order}, "result": {"total": 25, "status": "delivered"}},
    {"name": "issue_refund", "args": {"order": order, "amount": amount}},
]
known = "we are sorry that your order came late and have sent the money back".split()
words = " ".join(random.choices(known, k=40))
done = order % 20 or random.random() < 0.7
output = f"Refunded ${amount}. {words}" if done else words
return {"output": output, "tool_calls": calls, "cost_usd": random.random() / 100}
"""


def make_history(project, cases, runs):
    project.agent(AGENT)
    rows = [
        {"id": f"case-{n}", "input": f"Please refund order {n} today.", "checks": [{"contains": "$25."}]}
        for n in range(cases)
    ]
    project.rows("cases.jsonl", rows)
    project.config("cases.jsonl")
    project.baseline()
    for _ in range(runs - 2):
        project.run()
    assert project.run(BUG="1").code == 1


def time_writing(project, *flags):
    command = [sys.executable, "-m", "agentgate", "report", "--html", "page.html", *flags]
    return time_process(command, project.folder, environment=project.env).cpu


def time_rendering(project):
    """Return the CPU seconds that the page adds when the decision already exists, as in the action."""
    gc.set_threshold(50_000, 20, 100)
    decision = find_run(None, project.folder).decide()
    start = time.process_time()
    render_page(decision)
    return time.process_time() - start


def time_browsing(browser, path, cases):
    """Return the seconds from each action until its result is on the screen, and the number of runs shown."""
    page = browser.new_page()
    seconds = []
    session = browser.new_browser_cdp_session()

    def read_browser_cpu():
        return sum(process["cpuTime"] for process in session.send("SystemInfo.getProcessInfo")["processInfo"])

    def wait_for(action, selector):
        start = time.perf_counter()
        action()
        page.wait_for_selector(selector)
        page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
        seconds.append(time.perf_counter() - start)

    before = read_browser_cpu()
    wait_for(lambda: page.goto(f"{path.as_uri()}#tab=cases"), ".cases tbody a")
    seconds.append(read_browser_cpu() - before)
    wait_for(lambda: page.dispatch_event(".cases tbody a", "click"), "dialog .first")
    page.keyboard.press("Escape")
    page.wait_for_selector("dialog", state="hidden")
    wait_for(lambda: page.fill("#search", f"order {cases - 1} today"), ".tally:text-matches('^1 case')")
    runs = page.locator("#run option").count()
    if runs > 2:
        wait_for(lambda: page.select_option("#base", "2"), ".remark:not(:empty)")
    page.close()
    return seconds, runs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=10_000)
    parser.add_argument("--runs", type=int, default=8, help="in the history, with the baseline")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        project = Project(folder)
        make_history(project, options.cases, options.runs)
        run_size = (project / ".agentgate/latest.json").stat().st_size
        print(f"{options.cases:,} cases; one run's file takes {run_size / 1e6:.1f} MB")
        print(f"A run and its baseline, as the action renders them: {time_rendering(project):.2f} s of CPU\n")
        print("| Flags | Runs | MB | Write, CPU s | Usable, s | Its CPU s | A case | First search | A pair |")
        print("|---|---|---|---|---|---|---|---|---|")
        for flags in (["--last", "0"], [], ["--last", str(options.runs)]):
            cpu = time_writing(project, *flags)
            path = project / "page.html"
            seconds, runs = time_browsing(browser, path, options.cases)
            figures = [runs, f"{path.stat().st_size / 1e6:.1f}", f"{cpu:.1f}", *(f"{s:.2f}" for s in seconds)]
            print("|", " | ".join(map(str, [" ".join(flags) or "none", *figures])), "|", flush=True)


if __name__ == "__main__":
    main()
