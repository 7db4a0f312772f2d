import pickle

import pytest

import cubelet as cb
from cubelet.runtime import registry


def test_a_device_has_one_object_under_all_its_names(device):
    assert cb.device(device.name) is cb.device(device) is device
    assert pickle.loads(pickle.dumps(device)) is device
    assert device in cb.devices()


def test_the_default_is_never_a_software_gpu(monkeypatch):
    monkeypatch.delenv("CUBELET_DEVICE", raising=False)
    assert cb.device() is cb.devices()[0]
    assert not cb.device().is_software


def test_the_environment_names_the_default(monkeypatch):
    monkeypatch.setenv("CUBELET_DEVICE", "check")
    assert cb.empty(1).device is cb.device("check")
    monkeypatch.setenv("CUBELET_DEVICE", "cpu")
    assert cb.empty(1).device is cb.device("cpu")


@pytest.mark.parametrize("name", ["metal", "cpu:", "cpu:x", "cpu:-1", "", "cpu:7"])
def test_a_wrong_name_lists_the_right_ones(name):
    with pytest.raises(cb.DeviceError, match=r"Use one of.*cpu"):
        cb.device(name)


def test_plane_dim_belongs_to_check():
    narrow = cb.device("check", plane_dim=4)
    assert narrow.limits.plane_dim == 4
    assert narrow is cb.device("check", plane_dim=4)
    assert registry.device("check") is not narrow
    with pytest.raises(cb.DeviceError, match="only the check device"):
        cb.device("cpu", plane_dim=4)
