//! Reaches a board: its shell, its power and its lease.
