//! A package's record, as its control file and dpkg's status file have it.

use super::relation::{self, Relation};
use crate::tree::Tree;
use boardrig_core::Result;

/// dpkg's record of every package.
pub const STATUS: &str = "/var/lib/dpkg/status";

/// One package's lines.
#[derive(Clone)]
pub struct Stanza(pub String);

impl Stanza {
    /// Every record, also those of removed packages.
    pub fn all(tree: &Tree) -> Result<Vec<Stanza>> {
        let bytes = tree.bytes_or_empty(STATUS)?;
        let text = String::from_utf8_lossy(&bytes);
        let stanzas = text.split("\n\n").map(|stanza| stanza.trim_matches('\n')).filter(|stanza| !stanza.is_empty());
        Ok(stanzas.map(|stanza| Stanza(stanza.to_owned())).collect())
    }

    /// The records of the packages whose files are there.
    pub fn installed(tree: &Tree) -> Result<Vec<Stanza>> {
        let mut stanzas = Stanza::all(tree)?;
        stanzas.retain(|stanza| !matches!(stanza.state(), "not-installed" | "config-files"));
        Ok(stanzas)
    }

    /// A field's value with its further lines, or nothing.
    pub fn field(&self, name: &str) -> &str {
        let mut rest = self.0.as_str();
        while !rest.is_empty() {
            let mut breaks = rest.match_indices('\n').map(|(at, _)| at + 1);
            let end = breaks.find(|at| !rest[*at..].starts_with([' ', '\t'])).unwrap_or(rest.len());
            if let Some((key, value)) = rest[..end].split_once(':')
                && key.eq_ignore_ascii_case(name)
            {
                return value.trim();
            }
            rest = &rest[end..];
        }
        ""
    }

    pub fn name(&self) -> &str {
        self.field("Package")
    }

    pub fn version(&self) -> &str {
        self.field("Version")
    }

    pub fn architecture(&self) -> &str {
        self.field("Architecture")
    }

    /// `NAME VERSION`, for messages.
    pub fn title(&self) -> String {
        format!("{} {}", self.name(), self.version())
    }

    /// The name under which dpkg files the package.
    pub fn id(&self) -> String {
        match self.field("Multi-Arch") {
            "same" => format!("{}:{}", self.name(), self.architecture()),
            _ => self.name().to_owned(),
        }
    }

    /// Whether one would replace the other. A library can be there once for each architecture.
    pub fn is_same_package(&self, other: &Stanza) -> bool {
        let can_share = [self, other].iter().all(|stanza| stanza.field("Multi-Arch") == "same");
        self.name() == other.name() && (!can_share || self.architecture() == other.architecture())
    }

    fn state(&self) -> &str {
        self.field("Status").rsplit(' ').next().unwrap_or_default()
    }

    /// Whether its scripts and triggers have all run.
    pub fn is_configured(&self) -> bool {
        self.state() == "installed"
    }

    /// Whether someone has told the package manager to leave it alone.
    pub fn is_held(&self) -> bool {
        self.field("Status").starts_with("hold ")
    }

    /// The relations of a field such as `Depends`. Each item is a list of alternatives.
    pub fn relations(&self, field: &str) -> Vec<Vec<Relation>> {
        relation::parse(self.field(field))
    }

    /// What must be there for it to work.
    pub fn needs(&self) -> Vec<Vec<Relation>> {
        [self.relations("Pre-Depends"), self.relations("Depends")].concat()
    }
}
