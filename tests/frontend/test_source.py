"""Kernel files as users really save them, and sizes at the front end's limits."""

import importlib.util
import itertools

import pytest

import cubelet as cb
from cubelet.frontend.context import MAX_NESTING

_names = itertools.count()

SOURCE = '''import cubelet as cb

if True:
    @cb.kernel
    def größe(x):
        """A docstring
at the margin."""
        α = cb.ABSOLUTE_POS  # 位置
        x[α] = (lambda v: v + 1)(α) * twice(α)

    @cb.kernel
    def broken(x):
        名前 = 1; x[0] = 名前 + nothing

half, twice = (lambda v: v // 2), (lambda v: v * 2)
'''


def load(folder, text, encoding="utf-8"):
    name = f"kernels_{next(_names)}"
    path = folder / "a földer" / f"{name}.py"
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text.encode(encoding))
    specification = importlib.util.spec_from_file_location(name, path)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module


def result_of(kernel, length=5):
    x = cb.zeros(length, cb.i32, "check")
    kernel.over(length)(x)
    return x.numpy().tolist()


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (SOURCE, "utf-8"),
        (SOURCE.replace("\n", "\r\n"), "utf-8-sig"),
        (SOURCE.replace("    ", "\t").rstrip(), "utf-8"),
        ("# coding: gb18030\n" + SOURCE, "gb18030"),
    ],
    ids=["clean", "crlf and bom", "tabs", "declared encoding"],
)
def test_saved_forms_give_the_same_result_and_column(tmp_path, text, encoding):
    module = load(tmp_path, text, encoding)
    assert result_of(module.größe) == [(i + 1) * 2 * i for i in range(5)]
    with pytest.raises(cb.CompileError) as caught:
        result_of(module.broken)
    source, caret = str(caught.value).splitlines()[2:4]
    wide_characters = 4
    assert caret == " " * (source.index("nothing") + wide_characters) + "^" * len("nothing")


def test_an_edit_before_the_first_launch_changes_nothing(tmp_path):
    text = "import cubelet as cb\ndef plain(v):\n    return v + 1\n"
    text += "@cb.kernel\ndef k(x):\n    x[cb.ABSOLUTE_POS] = plain(cb.ABSOLUTE_POS) * 2\n"
    module = load(tmp_path, text)
    with open(module.__file__, "w") as file:
        file.write(text.replace("+ 1", "+ 100").replace("* 2", "* 300"))
    assert result_of(module.k) == [(i + 1) * 2 for i in range(5)]


def test_a_kernel_ends_where_python_says(tmp_path):
    lines = ["x[i] = (", "  i + 1", ")", "return", '"""Dead code,\nat the margin."""', "y = 2"]
    text = kernel_text(lines).replace("    )", ")") + "# A comment.\nz = [\n]\n"
    assert result_of(load(tmp_path, text).k) == [1, 2, 3, 4, 5]


def kernel_text(lines):
    body = "".join(f"    {line}\n" for line in ["i = cb.ABSOLUTE_POS", *lines])
    return f"import cubelet as cb\n@cb.kernel\ndef k(x):\n{body}"


def nested_ifs(depth):
    return [" " * level + f"if i > {level % 3}:" for level in range(depth)] + [
        " " * depth + "x[i] = 1"
    ]


def test_nesting_up_to_the_limit_works_and_past_it_is_refused(tmp_path):
    assert result_of(load(tmp_path, kernel_text(nested_ifs(MAX_NESTING))).k) == [0, 0, 0, 1, 1]
    with pytest.raises(cb.CompileError, match="nested more than"):
        result_of(load(tmp_path, kernel_text(nested_ifs(MAX_NESTING + 1))).k)


def test_many_early_returns_do_not_nest(tmp_path):
    lines = [line for k in range(200) for line in (f"if i * 40 == {k}: return", f"x[i] = {k}")]
    assert result_of(load(tmp_path, kernel_text(lines)).k) == [0, 39, 79, 119, 159]


def test_nested_loops_are_not_evaluated_exponentially_often(tmp_path):
    lines = ["sums = [0]"]
    for level in range(16):
        lines += [
            " " * level + f"t{level} = 0",
            " " * level + f"for j{level} in range(1 + (i == {level})):",
        ]
        lines += [" " * level + f" t{level} += 1.5", " " * level + " sums[0] += 1"]
    kernel = load(tmp_path, kernel_text([*lines, "x[i] = sums[0]"])).k
    assert result_of(kernel) == [16 + 16 - i for i in range(5)]


def test_a_runaway_kernel_is_refused(tmp_path):
    lines = ["for k in cb.unroll(range(16000)):", *[" i = (k + k) * (k - k) + k * k"] * 20]
    with pytest.raises(cb.CompileError, match="too large"):
        result_of(load(tmp_path, kernel_text(lines)).k)
    with pytest.raises(cb.CompileError, match="nested too deeply"):
        result_of(load(tmp_path, kernel_text(["x[i] = " + " + ".join(["i"] * 900)])).k)
