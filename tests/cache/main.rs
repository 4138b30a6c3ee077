//! The shared cache, against a real S3 server.

#[path = "../support/mod.rs"]
mod support;

mod builds;
mod history;
mod quickstart;
mod seaweed;
mod strict;
