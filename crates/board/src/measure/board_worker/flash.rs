//! Sees to it that the board runs the image that its work needs.
//!
//! An emulated board is handed the image before it boots. A physical one is asked at the start of each lease, and is
//! flashed if it runs another: at most once for the same work, so that a flasher that does nothing cannot loop.

use super::{AFFINITY_WAIT, Attempt, BoardWorker, Lease, LeasedBoard, Request};
use boardrig_core::{Error, Result, TaskContext};
use std::time::Instant;

impl BoardWorker {
    /// Notes which image this work needs, if any.
    pub(super) fn choose_image(&mut self, request: &Request) {
        self.image = request.provisioning().images.get(self.device.recipe_name()).cloned();
        if let (Some(emulator), Some(image)) = (self.access.transport.emulator(), &self.image) {
            emulator.insert(image.clone());
        }
    }

    /// Why the board does not count as running the image that is needed, if it does not.
    pub(super) fn image_mismatch(&self, leased: &LeasedBoard, ctx: &TaskContext) -> Result<Option<String>> {
        // An emulated board has just booted it, even if it has no root filesystem to say so.
        let is_settled = leased.provisioned.is_some() || self.access.transport.emulator().is_some();
        match &self.image {
            Some(image) if !is_settled => leased.session.image_mismatch(&image.identity, ctx),
            _ => Ok(None),
        }
    }

    /// Puts the work back and flashes the board, or refuses the work if flashing cannot help.
    pub(super) fn reflash(&mut self, board: LeasedBoard, work: Request, why: &str, ctx: &TaskContext) -> Result<Lease> {
        if self.device.board.flash.is_none() {
            let error = Error::lab(format!("{why}, and has no flasher"))
                .help("give the board `flash:`, or write its card with `boardrig flash IMAGE --to DEVICE`");
            return Ok(self.refuse(board, work, &error));
        }
        if std::mem::take(&mut self.history.was_flashed) {
            let error = Error::lab(format!("{why}, although it has just been flashed"));
            return Ok(self.refuse(board, work, &error));
        }
        self.slot.set_away(Instant::now() + AFFINITY_WAIT);
        self.slot.put_back(vec![work]);
        let _ = self.close(board);
        let attempt = self.flash(why, ctx);
        self.acquire(attempt, ctx)
    }

    /// Leaves the work to other boards, and ends the lease.
    pub(super) fn refuse(&self, leased: LeasedBoard, mut request: Request, error: &Error) -> Lease {
        request.refuse(self.slot.index(), &self.device, error);
        self.slot.put_back(vec![request]);
        let _ = self.close(leased);
        None
    }

    /// Flashes the image that is needed, and then tries once for the board.
    pub(super) fn flash(&mut self, reason: &str, ctx: &TaskContext) -> Result<Attempt> {
        if let Some(image) = &self.image {
            ctx.info(format!("{reason}: flashing it"));
            self.history.was_flashed = true;
            self.access.flash_built(image, ctx)?;
        }
        self.try_acquire(None, ctx)
    }
}
