"""Finds a config's history, and resolves a name from the command line to a tag, an id or a file.

No run is decoded here, so that listing and tagging stay quick.
"""

from contextlib import suppress
from pathlib import Path

from agentgate.errors import Place, UsageError
from agentgate.phrase import list_names
from agentgate.store.database import HistoryError
from agentgate.store.history import History, is_valid_run_name
from agentgate.store.history_entries import HistoryEntry
from agentgate.store.state import STATE_FOLDER, StateFolder


def locate_history(config: Path | None) -> History:
    """Return the history of a config, given its file, its folder or its state folder.

    The default is the current folder. Raises `UsageError` if the path does not exist.
    """
    path = config or Path()
    if path.name == STATE_FOLDER:
        return History(path)
    if not path.exists():
        raise UsageError("there is no such config file or folder", place=Place(str(path)))
    if not path.is_dir():
        return History(StateFolder(path).folder)
    # AgentCarousel's fixtures have no config, so their state is beside a file above or below their folder.
    may_be_fixtures = config is not None or (path / "fixtures").is_dir()
    if may_be_fixtures and not (path / STATE_FOLDER).exists():
        from agentgate.datasets.project import find_project_file

        with suppress(UsageError):
            return History(StateFolder(find_project_file(path)).folder)
    return History(path / STATE_FOLDER)


def find_history_entry(name: str, history: History) -> HistoryEntry | None:
    """Return the entry that a tag or an id names, or None if the name is that of a file.

    The prefixes `tag:`, `id:` and `./` say which is meant. Raises `UsageError` if the name is ambiguous
    or names nothing.
    """
    prefix = ""
    bare_name = name
    if name.startswith(("tag:", "id:")):
        prefix, _, bare_name = name.partition(":")
    elif not is_valid_run_name(name):
        return None
    is_file = not prefix and Path(name).is_file()
    try:
        matches = _find_matches(history, prefix, bare_name)
    except HistoryError:
        # A file can be used even if the history cannot.
        if is_file:
            return None
        raise
    spellings = list(reversed(matches))
    if is_file:
        spellings.insert(0, f"./{name}")
    if len(spellings) > 1:
        raise UsageError(f"`{name}` names more than one run", hint=f"Write one of {list_names(spellings)}.")
    if not spellings:
        hint = f"`agentgate history` lists the runs and tags in `{history.path.parent}`."
        raise UsageError(f"there is no {prefix or 'file, tag or id'} `{bare_name}`", hint=hint)
    return next(iter(matches.values()), None)


def _find_matches(history: History, prefix: str, name: str) -> dict[str, HistoryEntry]:
    """Return the entries that the name could mean, each under a spelling that means it alone."""
    tagged = None
    if prefix != "id":
        tagged = history.find_by_tag(name)
    matches = {}
    if prefix != "tag":
        matches = {f"id:{entry.id}": entry for entry in history.find_by_prefix(name) if entry != tagged}
    if tagged:
        matches[f"tag:{name}"] = tagged
    return matches
