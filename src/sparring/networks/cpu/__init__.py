"""Faster forms of standard operations, for CPUs. Gains are in CPU time on one AMD EPYC core."""
