//! Which boardrig a lock belongs to.
//!
//! The pins hold under any version, so another one neither fails nor rewrites the lock. But boardrig writes an image's
//! bytes itself, so the user is told when those come from another version than the lock names.

use super::{FILE, Lockfile};
use boardrig_core::{Result, TaskContext, locked};

/// This boardrig's version.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A sentence, if this boardrig may not build the images that the one with this version and image format built.
pub fn why_images_differ(version: &str, their_format: u32, our_format: u32) -> Option<String> {
    if their_format != our_format {
        return Some(format!(
            "boardrig {version}, with image format {their_format}; this is {VERSION}, with image format {our_format}, \
             which builds other bytes from the same recipe and inputs"
        ));
    }
    (version != VERSION).then(|| {
        format!("boardrig {version}; this is {VERSION}, whose compressors may give other bytes from the same inputs")
    })
}

impl Lockfile {
    /// Records this boardrig in a lock that names none, or with `accept` in any. `image_format` is its own, if the
    /// tasks at hand need an image.
    pub fn use_version(&self, image_format: Option<u32>, accept: bool, ctx: &TaskContext) -> Result<()> {
        let file = locked(&self.file).clone();
        let recorded = file.boardrig.as_deref();
        let is_current = recorded == Some(VERSION) && image_format.is_none_or(|ours| file.image_format == Some(ours));
        if is_current || image_format.is_none() && !accept {
            return Ok(());
        }
        let difference = image_format.and_then(|ours| match recorded {
            Some(version) => why_images_differ(version, file.image_format.unwrap_or(ours), ours),
            None if file.pins.is_empty() => None,
            None => Some("a boardrig that did not record its version, and whose images had other bytes".to_owned()),
        });
        let may_write = !self.policy.locked;
        if let Some(difference) = difference
            && !(accept && may_write)
        {
            let help = "use that boardrig for the same images, or accept this one with `boardrig lock`";
            ctx.warn(format!("{FILE} was written by {difference}: {help}"));
            return Ok(());
        }
        if !may_write {
            return Ok(());
        }
        if accept {
            let before = describe(recorded, file.image_format);
            let after = describe(Some(VERSION), image_format.or(file.image_format));
            locked(&self.changes).push(format!("boardrig: {before} → {after}"));
        }
        self.edit(ctx, |file| {
            file.boardrig = Some(VERSION.to_owned());
            file.image_format = image_format.or(file.image_format);
        })
    }
}

fn describe(version: Option<&str>, image_format: Option<u32>) -> String {
    let format = image_format.map(|format| format!(" (image format {format})")).unwrap_or_default();
    format!("{}{format}", version.unwrap_or("none"))
}
