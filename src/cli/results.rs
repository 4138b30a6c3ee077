//! `boardrig results`.

use super::Context;
use crate::base::{Error, Result};

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: Args, _context: &Context) -> Result<u8> {
    Err(Error::usage("this version has no `results` command"))
}
