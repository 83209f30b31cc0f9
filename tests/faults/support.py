"""Helpers for the tests that inject faults."""

import resource
import subprocess
import sys

from tests.project import finish

MEMORY = 700 * 1024 * 1024


def wait_for_exit(process):
    result = finish(process)
    assert "Traceback" not in result.text, result.text
    return result


def run_with_limits(project, *arguments, memory=MEMORY, seconds=20, file_bytes=resource.RLIM_INFINITY):
    """The command, under limits on its memory, its CPU time and the size of any file that it writes."""

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_bytes, file_bytes))

    process = subprocess.Popen(
        [sys.executable, "-I", "-B", "-m", "agentgate", *map(str, arguments)],
        cwd=project.folder,
        env=project.env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        preexec_fn=cap,
    )
    return wait_for_exit(process)
