import ctypes
from unittest import mock

import pytest

from cubelet.runtime import jit

MODULE = """
@offset = external global i32
declare i32 @abs(i32)
define i32 @distance(i32 %x) {
  %offset = load i32, ptr @offset
  %difference = sub i32 %x, %offset
  %result = call i32 @abs(i32 %difference)
  ret i32 %result
}
"""


def distance_from(offset):
    library = jit.load(MODULE, ["distance"], {"offset": ctypes.addressof(offset)})
    return ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(library["distance"])(3)


def test_cached_code_is_linked_again_to_new_addresses():
    assert distance_from(ctypes.c_int(10)) == 7
    with mock.patch.object(jit, "compile_module", side_effect=AssertionError):
        assert distance_from(ctypes.c_int(-20)) == 23


def test_a_missing_symbol_is_an_exception():
    with pytest.raises(RuntimeError):
        jit.load(MODULE.replace("@offset", "@defined_nowhere"), ["distance"])
