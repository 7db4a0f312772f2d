"""The kernel decorator: specialisation, guards and the path from a call to a device."""
