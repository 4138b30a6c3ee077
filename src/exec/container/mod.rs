//! Runs a script in a container.
