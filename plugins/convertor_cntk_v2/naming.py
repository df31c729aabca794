"""Blocks and aliases give one value many names and uids. This chooses the main one."""

from __future__ import annotations

from collections.abc import Iterable

from convertor.ir import Alias, Value
from convertor_cntk_v2.wiring import Wiring


def name_values(wiring: Wiring, roots: Iterable[str]) -> tuple[dict[str, Value], dict[str, Value]]:
    """An untyped value for each source uid. The second result has an extra value for each further uid of a root."""
    links = wiring.links
    chosen = {uid: uid for uid, link in links.items() if link.target is None and link.function is None}
    copies: dict[str, None] = {}
    for uid in sorted(roots, key=lambda uid: links[uid].distance):
        if chosen.setdefault(links[uid].source, uid) != uid:
            copies[uid] = None

    identities: dict[str, list[str]] = {}
    for uid, link in links.items():
        if uid not in copies and (link.function or link.target is None):
            identities.setdefault(link.source, []).append(uid)

    values = {
        source: _value(wiring, chosen[source] if source in chosen else _outermost_named(wiring, uids), uids)
        for source, uids in identities.items()
    }
    return values, {uid: _value(wiring, uid, [uid]) for uid in copies}


def _name(wiring: Wiring, uid: str) -> str:
    link = wiring.links[uid]
    if link.function:
        return link.function.output_name(link.output)
    return wiring.variables[uid].get("name", str, "") if uid in wiring.variables else ""


def _outermost_named(wiring: Wiring, uids: list[str]) -> str:
    """The outermost uid that has a name. If there is none, the first, which is the source."""
    named = [uid for uid in uids if _name(wiring, uid)] if len(uids) > 1 else []
    return max(named, key=lambda uid: (wiring.links[uid].height, wiring.links[uid].distance), default=uids[0])


def _value(wiring: Wiring, own: str, uids: list[str]) -> Value:
    aliases = []
    for uid in reversed(uids):
        name, function = _name(wiring, uid), wiring.links[uid].function
        if uid != own:
            aliases.append(Alias(name, uid))
        if function:
            aliases.append(Alias(name, function.uid))
    return Value(_name(wiring, own), uid=own, aliases=tuple(aliases))
