//! Reads `.deb` files: what they say of themselves at once, and their files only if those are needed here.

use super::control::Stanza;
use crate::archive::{self, Member, MemberKind};
use crate::inputs::{Inputs, read_checked};
use crate::tree::{Kind, Node};
use boardrig_core::{Context, Error, Result};
use boardrig_recipe::Text;
use boardrig_store::Item;

/// A package file.
pub struct Deb {
    pub stanza: Stanza,
    pub item: Item,
}

impl Deb {
    /// The packages of an input, sorted by name.
    pub fn all(from: &Text, inputs: &mut Inputs) -> Result<Vec<Deb>> {
        let mut files = inputs.files(from)?;
        files.retain(|(name, _)| name.to_lowercase().ends_with(".deb"));
        if files.is_empty() {
            let error = Error::failed(format!("`{}` has no `.deb` file", from.value));
            return Err(error.help("name a package, a folder of packages, or a `source` with `debian:`"));
        }
        let mut debs = Vec::new();
        for (name, item) in files {
            debs.push(Deb::read(item, inputs).map_err(|error| error.during(format!("cannot read {name}")))?);
        }
        debs.sort_by_cached_key(|deb| (deb.stanza.name().to_owned(), deb.stanza.id()));
        if let Some([twice, _]) = debs.array_windows().find(|[a, b]| a.stanza.is_same_package(&b.stanza)) {
            let error = Error::failed(format!("`{}` has {} twice", from.value, twice.stanza.id()));
            return Err(error.help("keep one version"));
        }
        Ok(debs)
    }

    fn read(item: &Item, inputs: &mut Inputs) -> Result<Deb> {
        let control = part(item, "control", inputs)?;
        let stanza = Stanza(text_of(&control, "control")?.trim().to_owned());
        let id = stanza.id();
        if id.is_empty() || !id.chars().all(|c| c.is_ascii_alphanumeric() || "+-.:_".contains(c)) {
            return Err(Error::failed(format!("`{id}` cannot name a Debian package")));
        }
        Ok(Deb { stanza, item: item.clone() })
    }

    /// The members of its `control` or its `data` archive.
    pub fn members(&self, which: &str, inputs: &mut Inputs) -> Result<Vec<Member>> {
        part(&self.item, which, inputs).map_err(|error| error.during(format!("cannot unpack {}", self.stanza.id())))
    }
}

fn part(item: &Item, which: &str, inputs: &mut Inputs) -> Result<Vec<Member>> {
    read_checked(item, &inputs.ctx.cancel, |from| {
        let mut parts = ar::Archive::new(from);
        while let Some(part) = parts.next_entry() {
            let part = part.context(|| "it is not a Debian package")?;
            if part.header().identifier().starts_with(format!("{which}.tar").as_bytes()) {
                return archive::members(part, inputs);
            }
        }
        Err(Error::failed(format!("it is not a Debian package: its {which} archive is missing")))
    })
}

/// The text of the member with this name, or nothing.
pub fn text_of(members: &[Member], name: &str) -> Result<String> {
    match members.iter().find(|member| member.path == name).map(|member| &member.kind) {
        Some(MemberKind::Node(Node { kind: Kind::File(text), .. })) => {
            Ok(String::from_utf8_lossy(&text.bytes()?).into())
        }
        _ => Ok(String::new()),
    }
}
