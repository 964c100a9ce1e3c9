"""Receives vehicles' messages over MQTT, validates them and stores them."""
