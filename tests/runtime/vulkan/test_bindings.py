from scripts import generate_vulkan


def test_the_bindings_are_what_the_script_writes():
    assert generate_vulkan.OUTPUT.read_text() == generate_vulkan.generate()
