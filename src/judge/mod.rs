//! Verdicts against a baseline, and their causes. Everything here is a pure function.
