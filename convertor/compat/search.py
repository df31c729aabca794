"""`cntk.logging.graph`: finding the nodes of a function, in CNTK's order."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any

from convertor.compat.variables import Variable


def depth_first_search(root: Any, visitor: Callable[[Any], object], depth: int = 0) -> list[Any]:
    """The functions and leaves that the visitor accepts. Blocks are entered `depth` deep, or with -1 all of them.

    What lies in or before an entered block comes after everything else that is waiting.
    """
    found, seen = [], set()
    waiting = deque([(root.root_function, depth)])
    while waiting:
        node, levels = waiting.popleft()
        if node in seen:
            continue
        seen.add(node)
        if isinstance(node, Variable):
            if node.is_output:
                waiting.appendleft((node.owner, levels))
            elif visitor(node):
                found.append(node._specific())
            continue
        if levels and node.is_block:
            bound = dict(node.block_arguments_mapping)
            seen.update(bound)
            waiting += [(each, levels - 1) for each in (*bound.values(), node.block_root)]
        else:
            waiting.extendleft((each, levels) for each in reversed(node.inputs))
        if visitor(node):
            found.append(node)
    return found


def find_all_with_name(node: Any, node_name: str, depth: int = 0) -> list[Any]:
    return depth_first_search(node, lambda each: each.name == node_name, depth)


def find_by_name(node: Any, node_name: str, depth: int = 0) -> Any:
    if not isinstance(node_name, str):
        raise ValueError(f"a node's name is a string, not {node_name!r}")
    found = find_all_with_name(node, node_name, depth)
    if len(found) > 1:
        raise ValueError(f'found multiple functions matching "{node_name}"; find_all_with_name lists them')
    return found[0] if found else None


def find_by_uid(node: Any, node_uid: str, depth: int = 0) -> Any:
    return next(iter(depth_first_search(node, lambda each: each.uid == node_uid, depth)), None)


def get_node_outputs(node: Any, depth: int = 0) -> list[Variable]:
    functions = depth_first_search(node, lambda each: not isinstance(each, Variable), depth)
    return [output for function in functions for output in function.outputs]
