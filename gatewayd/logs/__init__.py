"""Reading and writing CAN logs."""
