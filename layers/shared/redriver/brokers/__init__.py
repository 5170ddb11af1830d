"""Broker adapters. Wire formats and native errors stop here."""
