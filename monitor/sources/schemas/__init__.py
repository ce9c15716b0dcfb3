"""Avro, Protobuf and JSON Schema messages in Confluent's framing, and their registry."""
