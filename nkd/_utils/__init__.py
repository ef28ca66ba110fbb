"""Helpers that every package may import: errors, atomic writes, seeds, array types and the pcap container."""
