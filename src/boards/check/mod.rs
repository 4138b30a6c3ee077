//! `boardrig boards check`: proves on one board all that a run will rely on.
//!
//! `lab` builds what the board must run. The board crate's `check` then tries all that needs no model, and `runtimes`
//! has the engine try each backend. `output` prints each check, once `secrets` has been through it.

mod lab;
mod output;
mod runtimes;
mod secrets;

use crate::Context;
use boardrig_board::measure::check::{self, Subject};
use boardrig_core::{Error, Result};
use boardrig_recipe::units;
use lab::Lab;
use output::Output;
use secrets::Secrets;

/// The options of `boards check`.
#[derive(clap::Args)]
pub struct Args {
    board: String,
    /// Give up on a board that another run holds after this long
    #[arg(long, value_name = "DURATION")]
    wait: Option<units::Duration>,
    /// Infer with this model of the project, on each backend that takes it [default: a tiny one of the catalog]
    #[arg(long = "model", value_name = "NAME", value_delimiter = ',')]
    models: Vec<String>,
    /// Leave out the inference, and so install no vendor's compiler
    #[arg(long, conflicts_with = "models")]
    no_inference: bool,
}

pub fn run(args: Args, context: &Context) -> Result<u8> {
    let mut secrets = Secrets::of_environment();
    check_board(&args, &mut secrets, context).map_err(|error| secrets.remove_from_error(error, context))
}

fn check_board(args: &Args, secrets: &mut Secrets, context: &Context) -> Result<u8> {
    let lab = Lab::open(args.wait.map(|wait| wait.0), secrets, context)?;
    secrets.add_project(&lab.project);
    let access = super::find(&lab.project, &args.board)?;
    let device = super::device(&lab.project, &access)?;
    let device = device.narrowed_to(&access.name).ok_or_else(Error::crashed)?;
    super::single(&access, &context.ctx())?;
    let backends = runtimes::choose(&lab.project, &device, &args.models)?;

    let provisioning = lab.provision(&device)?;
    let required = backends.iter().filter(|backend| !backend.is_extra);
    let needs = required.map(|backend| (backend.name().to_owned(), backend.needs())).collect();
    let subject = Subject { access, device: device.clone(), provisioning, needs, run: lab.run.clone(), wait: lab.wait };
    let mut output = Output::new(secrets, context);
    let checked = check::run(&subject, &output.ctx(), &mut |check| output.add(check));
    output.end_status();
    // That stops an emulator, and gives a labgrid place back.
    drop(subject);
    let checked = checked?;

    for check in runtimes::check(&lab, &device, &backends, &checked, !args.no_inference)? {
        output.add(check);
    }
    Ok(output.finish(&device, &checked.facts, !args.no_inference))
}
