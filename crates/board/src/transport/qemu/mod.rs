//! An emulated board, as a transport.
//!
//! The [`Emulator`] is handed an image, and boots a `machine` from it at the first connection. Later connections log in
//! to that machine over SSH, for as long as it answers and the image stays the same.

mod machine;

use super::{Connection, Transport};
use crate::Access;
use boardrig_core::{Class, Result, TaskContext, locked};
use boardrig_image::Built;
use boardrig_recipe::{At, Qemu};
use machine::Machine;
use std::sync::{Arc, Mutex};

/// A board's `qemu:`, and what it is running.
pub struct Emulator {
    qemu: At<Qemu>,
    guest: Mutex<Option<Guest>>,
}

/// The image to boot, and its QEMU while that runs.
struct Guest {
    image: Arc<Built>,
    machine: Option<Machine>,
}

impl Emulator {
    pub(super) fn new(qemu: &At<Qemu>) -> Emulator {
        Emulator { qemu: qemu.clone(), guest: Mutex::default() }
    }

    /// Sets what the board boots. A machine that runs another image is switched off.
    pub fn insert(&self, image: Arc<Built>) {
        let mut guest = locked(&self.guest);
        if guest.as_ref().is_none_or(|guest| guest.image.identity != image.identity) {
            *guest = Some(Guest { image, machine: None });
        }
    }
}

impl Transport for Emulator {
    fn address(&self) -> String {
        format!("QEMU {}", self.qemu.machine)
    }

    fn connect(&self, access: &Access, ctx: &TaskContext) -> Result<Box<dyn Connection>> {
        let Some(guest) = &mut *locked(&self.guest) else {
            let error = self.qemu.error("it has no image to boot");
            return Err(error.help("add `image` under `qemu:`, or to its type or the benchmark"));
        };
        if let Some(Ok(connection)) = guest.machine.as_ref().map(|machine| machine.ssh.connect(access, ctx)) {
            return Ok(connection);
        }
        guest.machine = None;
        let booted = Machine::start(&self.qemu, &guest.image, access, ctx).and_then(|mut machine| {
            ctx.status(format!("booting {} on {}", guest.image.identity.name, access.name));
            let connection = machine.await_login(access, ctx)?;
            guest.machine = Some(machine);
            Ok(connection)
        });
        // The same image would fail again, so the failure is a permanent one.
        booted.map_err(|error| if error.class == Class::Cancelled { error } else { error.with_class(Class::Usage) })
    }

    fn emulator(&self) -> Option<&Emulator> {
        Some(self)
    }
}
