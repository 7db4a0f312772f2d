"""Finds the syntax tree of a function, with the lines and columns of its file."""

from __future__ import annotations

import ast
import contextlib
import functools
import linecache
import os
import time
import weakref
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import TypeAlias

Definition: TypeAlias = ast.FunctionDef | ast.Lambda

_LOADED_AT = time.time()
_lines_when_defined: weakref.WeakKeyDictionary[CodeType, list[str]] = weakref.WeakKeyDictionary()
_definitions: weakref.WeakKeyDictionary[CodeType, Definition | None] = weakref.WeakKeyDictionary()


def _read_lines(function: FunctionType) -> list[str]:
    linecache.checkcache(function.__code__.co_filename)
    return linecache.getlines(function.__code__.co_filename, function.__globals__)


def remember_source(function: FunctionType) -> None:
    """Keeps the file's text as it is now, since it may be edited before the first launch."""
    _lines_when_defined[function.__code__] = _read_lines(function)


def definition_of(function: FunctionType) -> Definition | None:
    """The function's syntax tree, or `None` where its source is lost."""
    code = function.__code__
    if code not in _definitions:
        lines = _lines_when_defined.get(code) or _read_lines(function)
        try:
            known = lines and (code in _lines_when_defined or _is_source_of(code, lines))
            _definitions[code] = _parse(code, lines) if known else None
        except SyntaxError:
            _definitions[code] = None
    return _definitions[code]


def _is_source_of(code: CodeType, lines: list[str]) -> bool:
    file = code.co_filename
    if not os.path.isfile(file) or os.path.getmtime(file) < _LOADED_AT:
        return True
    return code in _nested_code(compile("".join(lines), file, "exec", dont_inherit=True))


def _nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested_code(constant)


def _parse(code: CodeType, lines: list[str]) -> Definition | None:
    if code.co_name == "<lambda>":
        return _find_lambda(code, "".join(lines))
    first = code.co_firstlineno - 1
    if first >= len(lines):
        return None
    # Blank lines keep the line numbers, and an enclosing `if` the columns.
    above = "\n" * (first - 1) + "if 1:\n" if _indent(lines[first]) else "\n" * first
    for end in _possible_ends(code, lines):
        with contextlib.suppress(SyntaxError):  # It ended inside a string or a bracket.
            node = ast.parse(above + "".join(lines[first:end])).body[0]
            node = node.body[0] if isinstance(node, ast.If) else node
            return node if isinstance(node, ast.FunctionDef) and node.name == code.co_name else None
    return None


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" \t"))


def _possible_ends(code: CodeType, lines: list[str]) -> Iterator[int]:
    """Where the lines after the last instruction leave the function's indentation.
    `inspect.getblock` would tell, but starting its tokenizer takes longer than a whole trace."""
    depth = _indent(lines[code.co_firstlineno - 1])
    last = max(end or line or 0 for line, end, _, _ in code.co_positions())
    for number in range(max(last, code.co_firstlineno), len(lines)):
        if lines[number].lstrip()[:1] not in ("", "#") and _indent(lines[number]) <= depth:
            yield number
    yield len(lines)


@functools.lru_cache(maxsize=16)
def _lambdas_in(text: str) -> list[ast.Lambda]:
    return [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Lambda)]


def _find_lambda(code: CodeType, text: str) -> ast.Lambda | None:
    """The innermost lambda on the first line of `code` whose body spans its instructions."""
    spans = [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if line and end_line and column is not None and end_column
    ]

    def spanned(node: ast.Lambda) -> int:
        start = (node.body.lineno, node.body.col_offset)
        end = (node.body.end_lineno or 0, node.body.end_col_offset or 0)
        return sum(start <= first and last <= end for first, last in spans)

    candidates = [node for node in _lambdas_in(text) if node.lineno == code.co_firstlineno]
    return max(reversed(candidates), key=spanned, default=None)


_NEW_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


def _own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """These nodes and those inside them that belong to the same scope."""
    stack = list(nodes)
    while stack:
        node = stack.pop()
        yield node
        if isinstance(node, ast.comprehension):
            stack += (node.iter, *node.ifs)
        elif not isinstance(node, (ast.Name, ast.Constant, *_NEW_SCOPES)):
            stack += ast.iter_child_nodes(node)


def assigned_names(node: Definition | ast.For | ast.While) -> frozenset[str]:
    """The names that a function or a loop binds."""
    if "assigned" not in vars(node):
        names, declared = set(), set()
        for inner in _own_nodes(ast.iter_child_nodes(node)):
            if isinstance(inner, ast.Name):
                if not isinstance(inner.ctx, ast.Load):
                    names.add(inner.id)
            elif isinstance(inner, ast.arg):
                names.add(inner.arg)
            elif isinstance(inner, ast.FunctionDef | ast.MatchAs | ast.MatchStar) and inner.name:
                names.add(inner.name)
            elif isinstance(inner, ast.alias):
                names.add(inner.asname or inner.name.partition(".")[0])
            elif isinstance(inner, ast.Nonlocal):
                declared.update(inner.names)
        vars(node)["assigned"] = frozenset(names - declared)
    assigned: frozenset[str] = vars(node)["assigned"]
    return assigned
