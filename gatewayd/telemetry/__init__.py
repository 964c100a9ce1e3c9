"""Events, metrics and MQTT reporting, none of which may delay a frame."""
