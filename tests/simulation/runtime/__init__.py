"""Deterministic green threads on a virtual clock.

`kernel` switches between the threads, `threads` offers them under the names of `threading`, and `install` puts those
in place of the real ones. That cannot be undone, so histories run in processes of their own.
"""
