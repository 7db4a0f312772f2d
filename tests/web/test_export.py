import shutil
from pathlib import Path

import numpy as np
import pytest

import cubelet as cb
from examples.web import reaction
from tests.web.browser import complaints_about, page_at


@cb.kernel
def scale(x: cb.Tensor, y: cb.Tensor, factor: int, negate: bool):
    i = cb.ABSOLUTE_POS
    y[i] = -x[i] * factor if negate else x[i] * factor


@cb.kernel
def row_sums(x: cb.Tensor, out: cb.Tensor):
    total = cb.shared((), cb.f32)
    if cb.UNIT_POS == 0:
        total[()] = 0.0
    cb.sync_cube()
    mine = cb.plane_sum(x.get((cb.CUBE_POS, cb.UNIT_POS), 0.0))
    if cb.plane_elect():
        cb.atomic_add(total, (), mine)
    cb.sync_cube()
    if cb.UNIT_POS == 0:
        out[cb.CUBE_POS] = total[()]


@cb.kernel
def chatter(n: int):
    print("n is", n, "</script>")
    assert n < 5, f"{n} is too many"


def export(module, **options):
    small, square = np.zeros(4, np.int8), np.zeros((2, 2), np.float32)
    cb.export_web(
        module,
        scale=(scale.over(4), small, small, 1, False),
        row_sums=(row_sums[1, 8], square, square[0]),
        chatter=(chatter.over(1), 0),
        **options,
    )


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    export(folder / "kernels.js", plane_dim=4)
    reaction.export(folder / "example")
    shutil.copy(Path(reaction.__file__).with_name("index.html"), folder / "example")
    with page_at(folder) as page:
        yield page


def in_browser(page, script, module="kernels.js"):
    return page.evaluate(f"""async () => {{
        const {{ load, KernelFault }} = await import("/{module}");
        const {{ kernels, tensor, sync }} = await load();
        const failure = async (work) => {{
            try {{ await work(); }} catch (e) {{ return [e instanceof KernelFault, `${{e}}`]; }}
        }};
        {script}
    }}""")


@pytest.mark.chromium
def test_the_example_matches_the_cpu(site):
    shape = (37, 70)
    before, after = np.empty((2, 2, *shape), np.float32)
    pixels = np.empty(shape, np.uint32)
    reaction.seed.over(shape)(before)
    for _ in range(40):
        reaction.step.over(shape)(before, after, 0.037, 0.06)
        before, after = after, before
    reaction.paint.over(shape)(before, pixels)
    script = """
        const shape = [37, 70], pixels = tensor("u32", shape);
        let [before, after] = [tensor("f32", [2, ...shape]), tensor("f32", [2, ...shape])];
        kernels.seed(shape, { state: before });
        for (let k = 0; k < 40; k++) {
            kernels.step(shape, { before, after, feed: 0.037, kill: 0.06 });
            [before, after] = [after, before];
        }
        kernels.paint(shape, { state: before, pixels });
        return [[...await before.read()], [...await pixels.read()]];"""
    state, colours = in_browser(site, script, "example/reaction.js")
    assert before[1].max() > 0.2
    np.testing.assert_allclose(state, before.ravel(), atol=1e-5)
    channels = np.array(colours, np.uint32).view(np.uint8)
    np.testing.assert_allclose(channels.astype(int), pixels.ravel().view(np.uint8), atol=1)


@pytest.mark.chromium
def test_the_example_page_animates(site):
    page = site.context.browser.new_page()
    page.goto(site.url + "example/")
    page.wait_for_function("document.querySelector('output').value !== 'Loading'")
    assert page.text_content("output").startswith("Step")
    colours = """new Set(new Uint32Array(
        document.querySelector("canvas").getContext("2d").getImageData(0, 0, 200, 100).data.buffer
    )).size"""
    assert page.evaluate(colours) > 20
    page.close()


@pytest.mark.chromium
@pytest.mark.parametrize("size", [0, 1, 1027])
def test_any_size_of_narrow_integers(site, size):
    x = np.arange(size).astype(np.int8)
    script = f"""
        const x = tensor("i8", {size}, {x.tolist()}), y = tensor("i8", {size});
        kernels.scale({size}, {{ x, y, factor: 3, negate: true }});
        return [...await y.read()];"""
    assert in_browser(site, script) == (x * np.int8(-3)).tolist()


@pytest.mark.chromium
@pytest.mark.parametrize("rows", [3, 70_000])
def test_cubes_planes_and_float_atomics(site, rows):
    script = f"""
        const data = Float32Array.from({{ length: {rows} * 7 }}, (_, k) => k % 11);
        const x = tensor("f32", [{rows}, 7], data), out = tensor("f32", {rows});
        kernels.row_sums({rows}, {{ x, out }});
        return (await out.read()).join();"""
    expected = (np.arange(rows * 7) % 11).reshape(rows, 7).sum(axis=1)
    assert in_browser(site, script) == ",".join(map(str, expected))


@pytest.mark.chromium
def test_a_fault_is_an_exception_and_the_device_goes_on(site):
    script = """
        const x = tensor("i8", 4, [1, 2, 3, 4]), y = tensor("i8", 4);
        kernels.scale(5, { x, y, factor: 1, negate: false });
        const fault = await failure(() => y.read());
        kernels.scale(4, { x, y, factor: 2, negate: false });
        return [...fault, [...await y.read()]];"""
    is_fault, message, after = in_browser(site, script)
    assert is_fault
    assert message.startswith("IndexFault: index 4 ")
    assert "in kernel 'scale' at test_export.py, line 15" in message
    assert after == [2, 4, 6, 8]


@pytest.mark.chromium
def test_prints_and_assertions(site):
    with site.expect_console_message() as printed:
        _, message = in_browser(site, "kernels.chatter(1, { n: 7 }); return failure(sync);")
    assert printed.value.text == "n is 7 </script>"
    assert message.startswith("AssertionFault")
    assert "7 is too many" in message


@pytest.mark.chromium
def test_wrong_launches_are_refused(site):
    script = """
        const x = tensor("i8", 4), y = tensor("i8", 4), good = { x, y, factor: 1, negate: false };
        const attempts = [
            () => kernels.scale(4, { ...good, x: tensor("f32", 4) }),
            () => kernels.scale(4, { ...good, factor: 1.5 }),
            () => kernels.scale(4, { ...good, x: y }),
            () => kernels.scale([2, 2], good),
            () => kernels.scale(-1, good),
            () => tensor("f32", 2 ** 30),
            () => x.write([1]),
            () => { x.destroy(); kernels.scale(4, good); return y.read(); },
        ];
        return Promise.all(attempts.map(failure));"""
    expected = [
        "'x' must be a tensor of i8 and rank 1",
        "'factor' must be an integer",
        "passed only once",
        "rank must be 1",
        "must be whole numbers",
        "a tensor has at most",
        "has 4 elements",
        "WebGPU failed",
    ]
    for (_, message), words in zip(in_browser(site, script), expected, strict=True):
        assert words in message


@pytest.mark.chromium
def test_the_validator_hears_of_a_barrier_that_is_not_uniform(site):
    shader = """@compute @workgroup_size(8) fn main(@builtin(local_invocation_index) unit: u32) {
        if unit == 0u { workgroupBarrier(); }
    }"""
    (complaints,) = complaints_about([shader], site)
    assert "uniform control flow" in complaints[0]


def test_the_types_name_each_argument(tmp_path):
    export(tmp_path / "kernels.js")
    assert (
        '"scale"(shape: number | readonly [number], args: { "x": Tensor<"i8">; '
        '"y": Tensor<"i8">; "factor": number; "negate": boolean }): void;'
    ) in (tmp_path / "kernels.d.ts").read_text()
    code = (tmp_path / "kernels.js").read_text()
    assert "enable subgroups" not in code
    assert str(Path(__file__).parent) not in code


def test_wrong_exports_write_nothing(tmp_path):
    wide = np.zeros(4, np.int64)
    with pytest.raises(cb.LaunchError, match="i64"):
        cb.export_web(tmp_path / "a.js", scale=(scale.over(4), wide, wide, 1, False))
    with pytest.raises(TypeError, match="a launch and its arguments"):
        cb.export_web(tmp_path / "a.js", scale=scale)
    with pytest.raises(ValueError, match=r"\.js"):
        export(tmp_path / "a.py")
    assert not list(tmp_path.iterdir())
