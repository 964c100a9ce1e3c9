"""The CAN frame type, its bus timing, and word-parallel integer helpers."""
