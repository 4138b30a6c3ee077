//! Renders stored results.
