"""Parses bus names: `can0`, `fd:N`, `INTERFACE:CHANNEL` and `INTERFACE:CHANNEL,fd=N`."""

FD_OPTION = ",fd="


def get_interface_name(bus_name: str) -> str | None:
    """The network interface of a SocketCAN bus, or None for any other kind.

    `socketcan:can0` is opened natively too. python-can would mark the frames of other local
    processes as echoes, and would discard error classes and raw DLCs.
    """
    if bus_name.startswith("socketcan:"):
        return bus_name.removeprefix("socketcan:").partition(FD_OPTION)[0]
    return None if ":" in bus_name else bus_name


def is_inherited(bus_name: str) -> bool:
    return bus_name.startswith("fd:")


def is_adapter(bus_name: str) -> bool:
    return get_interface_name(bus_name) is None and not is_inherited(bus_name)


def is_classic_adapter(bus_name: str) -> bool:
    """Such a bus cannot carry CAN FD. Unlike the kernel, its socket does not reject FD frames."""
    return is_adapter(bus_name) and FD_OPTION not in bus_name
