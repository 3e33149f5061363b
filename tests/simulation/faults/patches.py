"""Changes a function of the running process in place, so that every module that has imported it sees the change.

A target is `module:name` or `module:Class.name`, within `slackwater`. A patch that no longer fits raises an error.
"""

import ast
import importlib
import inspect
import textwrap
from collections.abc import Callable
from functools import cached_property, partial, reduce
from types import FunctionType

Patch = Callable[[], None]


def begins_with(target: str, statements: str) -> Patch:
    """Run the statements before the function's own."""

    def change(source: str) -> ast.Module:
        tree = ast.parse(source)
        tree.body[0].body[:0] = ast.parse(statements).body
        return tree

    return partial(_recompile, target, change)


def edited(target: str, old: str, new: str) -> Patch:
    def change(source: str) -> ast.Module:
        if old not in source:
            raise LookupError(f"{target} no longer has {old!r}")
        return ast.parse(source.replace(old, new))

    return partial(_recompile, target, change)


def set_to(target: str, value: object) -> Patch:
    def apply() -> None:
        module, _, name = target.partition(":")
        _find(target)
        setattr(importlib.import_module(f"slackwater.{module}"), name, value)

    return apply


def _find(target: str) -> object:
    module, _, name = target.partition(":")
    return reduce(inspect.getattr_static, name.split("."), importlib.import_module(f"slackwater.{module}"))


def _recompile(target: str, change: Callable[[str], ast.Module]) -> None:
    function = _function(_find(target))
    tree = change(textwrap.dedent(inspect.getsource(function)))
    module = compile(ast.fix_missing_locations(tree), f"<{target}, with a fault>", "exec")
    function.__code__ = next(code for code in module.co_consts if getattr(code, "co_name", "") == function.__name__)


def _function(found: object) -> FunctionType:
    if isinstance(found, property):
        return found.fget
    return found.func if isinstance(found, cached_property) else inspect.unwrap(found)
