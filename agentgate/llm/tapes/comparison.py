"""Says in which parts two model requests differ."""

from collections import defaultdict
from collections.abc import Sequence

from agentgate import canonical
from agentgate.records.tape import PartKind, PartName, RequestPart

_RANKS = {kind: rank for rank, kind in enumerate(PartKind)}


def list_digests(parts: Sequence[RequestPart]) -> list[str]:
    """Return what is equal for two requests if, and only if, the same reply may answer both."""
    return [part.digest for part in parts]


def find_changes(taped: Sequence[RequestPart], sent: Sequence[RequestPart]) -> tuple[RequestPart, ...]:
    """Return the parts that were changed, added or removed, each with a digest of what was sent now."""
    before, after = _group_by_name(taped), _group_by_name(sent)
    names = [name for name in before | after if before.get(name) != after.get(name)]
    names.sort(key=lambda name: _RANKS[name.kind])
    if not names and list_digests(taped) != list_digests(sent):
        return (RequestPart(PartName(PartKind.ORDER), canonical.digest(list_digests(sent))),)
    return tuple(RequestPart(name, canonical.digest(after.get(name))) for name in names)


def _group_by_name(parts: Sequence[RequestPart]) -> dict[PartName, list[str]]:
    groups: defaultdict[PartName, list[str]] = defaultdict(list)
    for part in parts:
        groups[part.name].append(part.digest)
    return dict(groups)
