//! Prepares and pins toolchains.
