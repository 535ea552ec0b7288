"""Seeded random programs, compiled and compared with eager. `make fuzz` runs many."""
