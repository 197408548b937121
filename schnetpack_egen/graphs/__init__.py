"""Graphs on atoms: construction, powers, fragments and rigidity."""
