"""Parsers for rules, periods, rate cards and times."""
