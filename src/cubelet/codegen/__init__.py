"""Legal IR to code. Nothing here imports a driver, so every target compiles anywhere."""
