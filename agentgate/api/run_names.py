"""What a name on the command line stands for. It reads no run, so listing and tagging stay quick."""

from contextlib import suppress
from pathlib import Path

from agentgate.errors import Place, UsageError
from agentgate.phrase import list_names
from agentgate.store.database import HistoryError
from agentgate.store.history import History, is_valid_run_name
from agentgate.store.history_entries import HistoryEntry
from agentgate.store.state import STATE_FOLDER, StateFolder


def locate_history(config: Path | None) -> History:
    """The history beside a config, which is named by its file, its folder or its state folder."""
    named, config = config is not None, config or Path()
    if config.name == STATE_FOLDER:
        return History(config)
    if not config.exists():
        raise UsageError("there is no such config file or folder", place=Place(str(config)))
    if not config.is_dir():
        return History(StateFolder(config).folder)
    if not (config / STATE_FOLDER).exists() and (named or (config / "fixtures").is_dir()):
        with suppress(UsageError):
            return History(StateFolder(_file_for(config)).folder)
    return History(config / STATE_FOLDER)


def _file_for(folder: Path) -> Path:
    """AgentCarousel's fixtures have no config: a file above or below their folder stands for them."""
    from agentgate.datasets.importers.base import LenientReader
    from agentgate.datasets.importers.carousel import discovery
    from agentgate.datasets.project import find_config

    found = find_config(folder)
    return discovery.find_fixtures(found, LenientReader()).file if found.is_dir() else found


def find_history_entry(name: str, history: History) -> HistoryEntry | None:
    """The run that a tag or an id names, or None for a file. `tag:`, `id:` and `./` say which is meant."""
    sort, _, word = name.partition(":") if name.startswith(("tag:", "id:")) else ("", "", name)
    if not sort and not is_valid_run_name(name):
        return None
    is_file = not sort and Path(name).is_file()
    try:
        tagged = history.find_by_tag(word) if sort != "id" else None
        matches = history.find_by_prefix(word) if sort != "tag" else []
    except HistoryError:
        if is_file:
            return None
        raise
    found = {f"id:{entry.id}": entry for entry in matches if entry != tagged}
    found |= {f"tag:{word}": tagged} if tagged else {}
    if len(found) + is_file > 1:
        ways = list_names([*[f"./{name}"] * is_file, *reversed(found)])
        raise UsageError(f"`{name}` names more than one run", hint=f"Write one of {ways}.")
    if not found and not is_file:
        hint = f"`agentgate history` lists the runs and tags in `{history.path.parent}`."
        raise UsageError(f"there is no {sort or 'file, tag or id'} `{word}`", hint=hint)
    return next(iter(found.values()), None)
