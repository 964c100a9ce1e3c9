"""Delivers events to the cloud: disk spool, bandwidth budget and MQTT client."""
