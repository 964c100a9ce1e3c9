"""Opens SocketCAN interfaces, inherited sockets and python-can adapters, and reads frames."""
