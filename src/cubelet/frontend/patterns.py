"""The patterns of `match`."""

from __future__ import annotations

import ast
from typing import Any

from cubelet.errors import CompileError
from cubelet.frontend import items, operators
from cubelet.frontend.casts import is_bool
from cubelet.frontend.expressions import Expressions
from cubelet.frontend.operators import OPERATORS, all_of, any_of


def matches(
    evaluator: Expressions, pattern: ast.pattern, subject: Any, bindings: dict[str, Any]
) -> Any:
    """Whether `subject` fits, as a compile-time or run-time bool. Fills `bindings`."""

    def all_match(patterns: list[ast.pattern], parts: Any) -> Any:
        pairs = zip(patterns, parts, strict=True)
        return all_of([matches(evaluator, inner, part, bindings) for inner, part in pairs])

    match pattern:
        case ast.MatchValue(value):
            return operators.apply(OPERATORS[ast.Eq], subject, evaluator.evaluate(value))
        case ast.MatchSingleton(value):
            return subject == value if value is not None and is_bool(subject) else subject is value
        case ast.MatchAs(inner, name):
            bindings.update({name: subject} if name else {})
            return inner is None or matches(evaluator, inner, subject, bindings)
        case ast.MatchOr(options):
            bound: dict[str, Any] = {}
            found = any_of([matches(evaluator, option, subject, bound) for option in options])
            if not bound:
                return found
        case ast.MatchSequence(parts) if not any(isinstance(p, ast.MatchStar) for p in parts):
            fits = isinstance(subject, tuple | list) and len(subject) == len(parts)
            return fits and all_match(parts, subject)
        case ast.MatchClass(cls_node, positional, names, named):
            cls = evaluator.evaluate(cls_node)
            if not evaluator.context.call(isinstance, (subject, cls), {}):
                return False
            if cls in (int, float, bool, str):
                return all_match(positional, [subject] * len(positional))
            fields = (*getattr(cls, "__match_args__", ())[: len(positional)], *names)
            return all_match(positional + named, [items.get_attribute(subject, f) for f in fields])
    raise CompileError(
        "this pattern is not supported in a kernel",
        evaluator.location(pattern),
        hint="match values, classes and sequences of fixed length, and bind no names under `|`",
    )
