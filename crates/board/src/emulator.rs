//! Keeps an emulated board running the image that it has been given.

use super::Access;
use super::qemu::{self, Machine};
use super::ssh::Connection;
use boardrig_core::{Class, Result, TaskContext, locked};
use boardrig_image::Built;
use boardrig_recipe::{At, Qemu};
use std::sync::Arc;

/// What an emulated board boots, and its QEMU while that runs.
#[derive(Debug, Default)]
pub(super) struct Emulator {
    image: Option<Arc<Built>>,
    machine: Option<Machine>,
}

impl Access {
    /// Sets what an emulated board boots. One that runs another image is switched off.
    pub fn insert(&self, image: Arc<Built>) {
        let mut emulator = locked(&self.emulator);
        if emulator.image.as_ref().is_none_or(|old| old.identity != image.identity) {
            *emulator = Emulator { image: Some(image), machine: None };
        }
    }

    /// Logs in to the running machine, or else boots a new one.
    pub(super) fn emulate(&self, qemu: &At<Qemu>, ctx: &TaskContext) -> Result<Connection> {
        let mut emulator = locked(&self.emulator);
        if let Some(Ok(connection)) = emulator.machine.as_ref().map(|machine| machine.connect(&self.host_keys, ctx)) {
            return Ok(connection);
        }
        emulator.machine = None;
        let missing =
            || qemu.error("it has no image to boot").help("add `image` under `qemu:`, or to its type or the benchmark");
        let image = emulator.image.clone().ok_or_else(missing)?;
        let limit = self.board.boot_timeout.map_or(qemu::BOOT_TIMEOUT, |limit| limit.0);
        let booted = Machine::start(qemu, &image, &self.state_dir, self.console_log(), ctx).and_then(|mut machine| {
            ctx.status(format!("booting {} on {}", image.identity.name, self.name));
            Ok((machine.await_login(&self.host_keys, limit, ctx)?, machine))
        });
        // The same image would fail again, so the refusal is a lasting one.
        let (connection, machine) = booted
            .map_err(|error| if error.class == Class::Cancelled { error } else { error.with_class(Class::Usage) })?;
        emulator.machine = Some(machine);
        Ok(connection)
    }
}
