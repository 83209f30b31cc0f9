"""Shows the state that a failed trial left, beside the state that a passing one did."""

from collections.abc import Sequence
from contextlib import suppress
from difflib import unified_diff

from agentgate import canonical
from agentgate.records.blob import BlobUnavailable
from agentgate.records.trial import Trial

EndStateValues = dict[str, str]
"""The text of each value and file that a trial left, by a name such as `state.orders.1042.status`."""


def load_end_state(trial: Trial) -> EndStateValues | None:
    """Return None if the trial has no environment, or if what it left is not available."""
    with suppress(BlobUnavailable, ValueError):
        values = trial.end_state and canonical.parse(trial.end_state.read().decode())
        if isinstance(values, dict):
            return {name: canonical.as_text(value) for name, value in values.items()}
    return None


def diff_end_states(before: EndStateValues, now: EndStateValues, subjects: Sequence[str]) -> list[str]:
    """Return the lines of a diff. What the failed checks name in `subjects` comes first."""
    names = [name for name in before | now if before.get(name) != now.get(name)]
    lines: list[str] = []
    for name in sorted(names, key=lambda name: not name.startswith(tuple(subjects))):
        old, new = before.get(name), now.get(name)
        if "\n" in f"{old}{new}".strip():
            changes = list(unified_diff((old or "").splitlines(), (new or "").splitlines(), n=0))[2:]
            lines += (f"{line[0]} {name}: {line[1:]}" for line in changes if line[0] in "+-")
        else:
            lines += (
                f"{sign} {name}: {it.strip()}" for sign, it in (("-", old), ("+", new)) if it is not None
            )
    return lines


def list_end_state(values: EndStateValues, subjects: Sequence[str]) -> list[str]:
    """Return a line for each value. What the failed checks name in `subjects` comes first."""
    names = sorted(values, key=lambda name: not name.startswith(tuple(subjects)))
    return [f"{name}: {values[name]}" for name in names]
