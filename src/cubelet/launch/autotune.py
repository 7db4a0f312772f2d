"""`cb.autotune`: picks the fastest of several ways to do one job."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, overload

from cubelet.errors import CompileError, CubeletError, DeviceError, LaunchError
from cubelet.launch import observers
from cubelet.launch.kernel import Kernel
from cubelet.launch.tuning import problem
from cubelet.launch.tuning.scratch import tensors_in, with_scratch
from cubelet.launch.tuning.trial import Trial
from cubelet.runtime import cache, registry
from cubelet.runtime.locks import ForkSafeLock

_CANNOT_RUN = (CompileError, LaunchError, DeviceError, MemoryError)
_REMEMBERED_CALLS = 4096
# Trials that ran side by side would slow each other.
_lock = ForkSafeLock()


class DisagreementError(CubeletError):
    """Two candidates of `cb.autotune` gave different results."""


class Attempt(NamedTuple):
    candidate: str
    seconds: float
    error: Exception | None = None
    """Why it could not run."""


def _name_of(candidate: Any) -> str:
    if isinstance(candidate, functools.partial):
        listed = ", ".join(f"{key}={_name_of(one)}" for key, one in candidate.keywords.items())
        return f"{_name_of(candidate.func)}({listed})"
    return str(getattr(candidate, "__name__", None) or repr(candidate))


class Tuned:
    """Calls the candidate that was fastest for arguments like the ones it gets."""

    def __init__(
        self, candidates: list[Callable[..., Any]], rtol: float | None, compare: bool
    ) -> None:
        if not candidates:
            raise ValueError("cb.autotune needs at least one candidate")
        first = getattr(candidates[0], "func", candidates[0])
        self.__name__, self.__doc__ = _name_of(first), first.__doc__
        self.candidates = candidates
        self.attempts: list[Attempt] = []
        """Of the last tuning in this process."""
        self._rtol, self._compare = rtol, compare
        self._by_call: dict[Any, Callable[..., Any]] = {}
        self._by_problem: dict[str, int] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Tuned, (self.candidates, self._rtol, self._compare)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.choose(*args, **kwargs)(*args, **kwargs)

    def choose(self, /, *args: Any, **kwargs: Any) -> Callable[..., Any]:
        """The candidate for these arguments, tuned first if they are of a new kind."""
        key = (*map(problem.quick_key, args), problem.quick_key(kwargs) if kwargs else None)
        chosen = self._by_call.get(key)
        if chosen is None:
            with _lock, observers.unobserved():
                chosen = self.candidates[self._look_up(args, kwargs)]
            if len(self._by_call) >= _REMEMBERED_CALLS:
                self._by_call.clear()
            self._by_call[key] = chosen
        return chosen

    def _look_up(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> int:
        described = problem.describe_arguments(args, kwargs)
        devices = {tensor.device for tensor in tensors_in((args, kwargs)).values()}
        if not devices:
            devices = {registry.device()}
            described += repr(devices)
        if described not in self._by_problem:
            for device in devices:
                device.sync()  # A fault from before is the caller's, and no candidate's.
            key = ["autotune", problem.describe(self.candidates), described]
            chosen = cache.cached(key, lambda: b"%d" % self._tune(args, kwargs))
            self._by_problem[described] = int(chosen)
        return self._by_problem[described]

    def _tune(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> int:
        from cubelet.launch.tuning.agreement import agree

        attempts: list[Attempt] = []
        reference: tuple[str, Any] | None = None
        self.attempts = attempts
        for candidate in self.candidates:
            name, trial = _name_of(candidate), Trial()
            try:
                outcome = trial.run(candidate, args, kwargs)
            except _CANNOT_RUN as error:
                attempts.append(Attempt(name, math.inf, error.with_traceback(None)))
            else:
                if self._compare and reference is None:
                    reference = name, with_scratch(outcome)
                elif reference and not agree(reference[1], outcome, self._rtol):
                    raise DisagreementError(
                        f"{name} and {reference[0]} give different results. If both are right, "
                        "pass cb.autotune a larger rtol, or compare=False"
                    )
                to_beat = min((attempt.seconds for attempt in attempts), default=math.inf)
                attempts.append(Attempt(name, trial.seconds(to_beat)))
            finally:
                trial.undo()
        best = min(attempts, key=lambda attempt: attempt.seconds)
        if best.error:
            best.error.add_note(f"None of the {len(attempts)} candidates of {self.__name__} ran.")
            raise best.error
        return attempts.index(best)


@overload
def autotune(
    *configurations: Mapping[str, Any],
    rtol: float | None = None,
    compare: bool = True,
    **choices: Iterable[Any],
) -> Callable[[Callable[..., Any]], Tuned]: ...
@overload
def autotune(
    function: Callable[..., Any],
    /,
    *others: Callable[..., Any],
    rtol: float | None = None,
    compare: bool = True,
    **choices: Iterable[Any],
) -> Tuned: ...
def autotune(*given: Any, rtol: float | None = None, compare: bool = True, **choices: Any) -> Any:
    """Tunes ordinary Python functions that launch kernels.

    `@cb.autotune(tile=[16, 32], dim=[128, 256])` tries each combination as keyword arguments,
    `@cb.autotune({"tile": 16}, {"tile": 32})` the listed ones, and `cb.autotune(f, g)` whole
    functions. Float results must agree within `rtol` of their largest magnitude, and others
    exactly, unless `compare` is false.
    """
    for name, values in choices.items():
        if not isinstance(values, Iterable) or isinstance(values, str):
            raise TypeError(f"cb.autotune takes a list of values for {name!r}, not {values!r}")
    listed = [one for one in given if isinstance(one, Mapping)] or [{}]
    configurations = [
        {**fixed, **dict(zip(choices, values, strict=True))}
        for fixed, *values in itertools.product(listed, *choices.values())
    ]

    def tune(*functions: Callable[..., Any]) -> Tuned:
        for function in functions:
            if isinstance(function, Kernel) or not callable(function):
                raise TypeError(
                    f"cb.autotune takes functions that launch kernels, not {function!r}. "
                    "Write one such as: lambda x, dim: kernel[cb.cdiv(len(x), dim), dim](x)"
                )
        candidates = [
            functools.partial(function, **keywords) if keywords else function
            for function, keywords in itertools.product(functions, configurations)
        ]
        return Tuned(candidates, rtol, compare)

    functions = [one for one in given if not isinstance(one, Mapping)]
    return tune(*functions) if functions else tune
