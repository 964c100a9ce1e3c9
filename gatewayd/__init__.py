"""An intrusion-preventing CAN gateway that learns its vehicle."""

__version__ = "0.1.0"


def is_compiled() -> bool:
    from gatewayd.frames import frame

    return not frame.__file__.endswith(".py")
