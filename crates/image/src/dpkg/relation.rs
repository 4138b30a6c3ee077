//! What a package says of others: `libc6 (>= 2.36) | musl`.

use super::control::Stanza;
use super::version;
use std::collections::HashMap;

/// A package's name, and which of its versions are meant.
#[derive(Clone, PartialEq)]
pub struct Relation {
    pub name: String,
    operator: String,
    version: String,
}

/// The items of a field, each with its alternatives.
pub fn parse(field: &str) -> Vec<Vec<Relation>> {
    let items = field.split(',').filter(|item| !item.trim().is_empty());
    items.map(|item| item.split('|').map(Relation::parse).collect()).collect()
}

impl Relation {
    fn parse(text: &str) -> Relation {
        let (name, limit) = text.split_once('(').unwrap_or((text, ""));
        let limit = limit.trim().trim_end_matches(')');
        let version = limit.trim_start_matches(['<', '=', '>']);
        Relation {
            name: name.split(':').next().unwrap_or_default().trim().to_owned(),
            operator: limit[..limit.len() - version.len()].to_owned(),
            version: version.trim().to_owned(),
        }
    }

    fn allows(&self, version: &str) -> bool {
        let order = version::compare(version, &self.version);
        match self.operator.as_str() {
            "" => true,
            _ if version.is_empty() => false,
            "<<" => order.is_lt(),
            "<=" | "<" => order.is_le(),
            ">=" | ">" => order.is_ge(),
            ">>" => order.is_gt(),
            _ => order.is_eq(),
        }
    }
}

impl std::fmt::Display for Relation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.operator.as_str() {
            "" => write!(f, "{}", self.name),
            operator => write!(f, "{} ({operator} {})", self.name, self.version),
        }
    }
}

/// Some packages by the names that they answer to: their own, and those that they provide.
pub struct Providers(HashMap<String, Vec<(usize, String)>>);

impl Providers {
    pub fn of<'a>(packages: impl IntoIterator<Item = &'a Stanza>) -> Providers {
        let mut by_name: HashMap<String, Vec<(usize, String)>> = HashMap::new();
        for (index, package) in packages.into_iter().enumerate() {
            by_name.entry(package.name().to_owned()).or_default().insert(0, (index, package.version().to_owned()));
            for provided in package.relations("Provides").into_iter().flatten() {
                by_name.entry(provided.name).or_default().push((index, provided.version));
            }
        }
        Providers(by_name)
    }

    /// The indexes of the packages that meet any of the alternatives, the preferred ones first.
    pub fn meeting(&self, alternatives: &[Relation]) -> Vec<usize> {
        let mut indexes = Vec::new();
        for relation in alternatives {
            let named = self.0.get(&relation.name).into_iter().flatten();
            indexes.extend(named.filter(|(_, version)| relation.allows(version)).map(|(index, _)| *index));
        }
        indexes
    }
}
