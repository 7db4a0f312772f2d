"""`@cb.kernel`, and the two ways to launch one."""

from __future__ import annotations

import functools
import inspect
import linecache
import operator
import re
import sys
import weakref
from collections.abc import Callable
from types import FrameType, FunctionType
from typing import TYPE_CHECKING, Any, NoReturn, overload

from cubelet.errors import LaunchError
from cubelet.frontend.source import remember_source
from cubelet.ir.target import Language
from cubelet.launch import observers
from cubelet.launch.annotations import ANY, Expected, expected_by
from cubelet.launch.binding import Bound, match_parameters
from cubelet.launch.call import Call, Options, axes_of, padded
from cubelet.launch.variants import Variant, Variants, compile_traced, trace_call
from cubelet.runtime.locks import after_fork

if TYPE_CHECKING:
    from cubelet.compiler import Compiled

Launcher = Callable[[Any, tuple[Any, ...], dict[str, Any]], bool]
"""Native code for one variant. It takes the extent and the arguments, and says whether the call
was one that it could launch."""

HOT_AFTER = 16
"""A variant gets its launcher after this many launches, so one that runs once never pays for it."""
KEPT_LAUNCHERS = 32


def cdiv(n: Any, d: Any) -> Any:
    """`n / d`, rounded up."""
    return (n + d - 1) // d


class Route:
    """One of a kernel's two launch forms, with the native launchers of its hot variants."""

    __slots__ = ("__weakref__", "is_over", "kernel", "launchers")

    def __init__(self, kernel: Kernel, is_over: bool) -> None:
        self.kernel = kernel
        self.is_over = is_over
        self.launchers: tuple[Launcher, ...] = ()

    def warm(self, variant: Variant, call: Call, example: Any) -> None:
        """Counts a launch on the general path, and gives a variant that is hot a launcher."""
        variant.slow_launches += 1
        # Some calls miss whatever is built, so each further launcher waits twice as long.
        if variant.slow_launches >= HOT_AFTER << variant.launchers_built:
            from cubelet.launch.native.launcher import build_launcher

            variant.slow_launches = 0
            variant.launchers_built += 1
            if launcher := build_launcher(variant, call, self.kernel.parameters, example):
                self.launchers = (launcher, *self.launchers)[:KEPT_LAUNCHERS]
                _hot_routes.add(self)


_hot_routes: weakref.WeakSet[Route] = weakref.WeakSet()


def _drop_launchers() -> None:
    """Only the general path knows which devices a forked child has lost."""
    for route in _hot_routes:
        route.launchers = ()


after_fork(_drop_launchers)


class Launch:
    """A kernel with the extent of a launch. Call it with the kernel's arguments."""

    __slots__ = ("extent", "route")
    extent: Any
    route: Route

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        for launcher in self.route.launchers:
            if launcher(self.extent, args, kwargs):
                return
        self.route.kernel._launch(self.route, self.extent, args, kwargs)

    def compile(
        self, /, *args: Any, target: Language, plane_dim: int | None = None, **kwargs: Any
    ) -> Compiled:
        """The code for `"wgsl"`, `"spirv"`, `"ptx"` or `"llvm"`, with no need for such a device.

        The arguments are examples: the code is right for all others of the same signature.
        """
        from cubelet.compiler import default_target

        kernel, chosen = self.route.kernel, default_target(target, plane_dim)
        call = Call(kernel.bind(args, kwargs), self.route.is_over, self.extent)
        signature = call.signature(chosen, kernel.options)
        compiled = compile_traced(trace_call(kernel.function, call, signature, chosen))
        _ = compiled.code  # It is lazy, and its errors belong to this call.
        return compiled

    def __reduce__(self) -> tuple[Any, ...]:
        method = Kernel.over if self.route.is_over else Kernel.__getitem__
        return method, (self.route.kernel, self.extent)


class Kernel:
    """A function that runs on a device. Launch it as `k[count, dim](...)` or `k.over(n)(...)`."""

    __name__: str
    __qualname__: str

    def __init__(self, function: FunctionType, options: Options, scope: dict[str, Any]) -> None:
        """`scope` holds the local variables that the function's annotations name."""
        functools.update_wrapper(self, function, updated=())
        remember_source(function)
        self.source_lines = linecache.getlines(function.__code__.co_filename)
        self.function = function
        self.options = options
        self.scope = scope
        self.variants = Variants(function)
        self._over, self._cubes = Route(self, True), Route(self, False)

    def over(self, shape: Any) -> Launch:
        """A launch of one independent unit for each index of `shape`, an int or a tuple."""
        launch = Launch()
        launch.route = self._over
        launch.extent = shape
        return launch

    def __getitem__(self, count_and_dim: tuple[Any, Any]) -> Launch:
        """A launch of `count` cubes of `dim` units. Each is an int or an (x, y, z) tuple."""
        launch = Launch()
        launch.route = self._cubes
        launch.extent = count_and_dim
        return launch

    __iter__ = None  # Or else Python would iterate through `__getitem__` for ever.

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        name = self.__name__
        raise LaunchError(
            f"a kernel needs the size of its launch: write {name}.over(shape)(...) or "
            f"{name}[cube_count, cube_dim](...). A function that kernels call is a @cb.func"
        )

    def __repr__(self) -> str:
        return f"<cubelet kernel {self.__name__}({', '.join(self.parameters.parameters)})>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        from cubelet.launch.pickling import reduce_kernel

        return reduce_kernel(self)

    @functools.cached_property
    def parameters(self) -> inspect.Signature:
        return inspect.signature(self.function, follow_wrapped=False)

    @functools.cached_property
    def _expected(self) -> dict[str, Expected]:
        namespace = self.function.__globals__ | self.scope
        expected = {}
        for name, parameter in self.parameters.parameters.items():
            one = expected_by(parameter.annotation, namespace)
            if parameter.kind is parameter.VAR_POSITIONAL:
                one = Expected("items", tuple, (one,), repeated=True)
            elif parameter.default is None:
                one = Expected("either", parts=(*one.choices, expected_by(None, {})))
            expected[name] = ANY if parameter.kind is parameter.VAR_KEYWORD else one
        return expected

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Bound:
        expected, code = self._expected, self.function.__code__
        if not kwargs and len(args) == len(expected) == code.co_argcount:
            return Bound(dict(zip(expected, args, strict=True)), expected)
        return Bound(match_parameters(self.parameters, args, kwargs), expected)

    def _launch(
        self, route: Route, extent: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        """The general path, which takes any launch."""
        try:
            call = Call(self.bind(args, kwargs), route.is_over, extent)
            variant = self._prepare(call)
        except LaunchError as error:
            raise LaunchError(f"kernel {self.__name__!r}: {error}") from None
        if variant:
            variant.launch(call)
            if not call.has_copies and not observers.count[0]:
                route.warm(variant, call, (extent, args, kwargs))

    def _prepare(self, call: Call) -> Variant | None:
        """The variant that runs this call; none if there is nothing to run."""
        device = call.device()
        device.require_usable()
        if not call.units:
            return None
        while True:
            signature = call.signature(device.target, self.options)
            trace = self.variants.trace_for(call, signature, device)
            call.check_writes(trace.traced.written)
            if not call.copy_overlapped_inputs(trace.traced.written):
                return self.variants.variant_for(trace, call, device)


@overload
def kernel(function: Callable[..., Any], /) -> Kernel: ...
@overload
def kernel(
    *,
    checked: bool = True,
    fast_math: bool = False,
    cluster_dim: int | tuple[int, ...] = 1,
    orders_tensors: bool = True,
    resident_cubes: int = 1,
) -> Callable[[Callable[..., Any]], Kernel]: ...
@overload
def kernel(
    function: Callable[..., Any],
    /,
    *,
    checked: bool = True,
    fast_math: bool = False,
    cluster_dim: int | tuple[int, ...] = 1,
    orders_tensors: bool = True,
    resident_cubes: int = 1,
) -> Kernel: ...
def kernel(
    function: Callable[..., Any] | None = None,
    /,
    *,
    checked: bool = True,
    fast_math: bool = False,
    cluster_dim: int | tuple[int, ...] = 1,
    orders_tensors: bool = True,
    resident_cubes: int = 1,
) -> Any:
    """Makes a function a kernel, compiled at its first launch for each kind of arguments.

    `checked=False` drops the fault checks. `fast_math=True` allows approximations, reassociation
    and packed 16-bit arithmetic. `cluster_dim` groups cubes where the device can. With
    `orders_tensors=False`, barriers order only shared memory, which makes them cheaper on `wgpu`.
    `resident_cubes` makes `cuda` leave registers for that many cubes in a multiprocessor.
    """
    cluster = padded(axes_of(cluster_dim, "cluster_dim", 1))
    if (resident := operator.index(resident_cubes)) < 1:
        raise ValueError(f"resident_cubes must be at least 1, not {resident}")
    options = Options(bool(checked), bool(fast_math), cluster, bool(orders_tensors), resident)

    def make(function: Any, caller: FrameType) -> Kernel:
        if not isinstance(function, FunctionType):
            raise TypeError(f"@cb.kernel takes a Python function, not {function!r}")
        return Kernel(function, options, _annotation_scope(function, caller))

    if function is None:
        return lambda function: make(function, sys._getframe(1))
    return make(function, sys._getframe(1))


def _annotation_scope(function: FunctionType, caller: FrameType) -> dict[str, Any]:
    """An annotation that is kept as text may name a local variable, which no closure holds."""
    texts = [text for text in function.__annotations__.values() if isinstance(text, str)]
    if not texts or caller.f_locals is caller.f_globals:
        return {}
    names = set(re.findall(r"\w+", " ".join(texts)))
    return {name: value for name, value in caller.f_locals.items() if name in names}
