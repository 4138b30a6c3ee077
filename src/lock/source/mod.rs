//! Fetches and pins sources.
