"""Delivery of exposure events to files, webhooks and MQTT brokers."""
