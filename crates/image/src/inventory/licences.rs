//! Licences as packages state them. One gets an SPDX id only where its name leaves no doubt, and else keeps that name.

use std::collections::BTreeSet;

const COMMON_LICENSES: &str = "/usr/share/common-licenses/";
/// The ids that are common in a Linux system, apart from GNU's. CycloneDX 1.5 knows each.
const SPDX_IDS: &str = "0BSD AFL-2.0 AFL-2.1 Apache-1.1 Apache-2.0 Artistic-1.0 Artistic-1.0-Perl Artistic-2.0 Beerware \
    blessing BSD-1-Clause BSD-2-Clause BSD-2-Clause-Patent BSD-3-Clause BSD-3-Clause-Clear BSD-4-Clause BSD-4-Clause-UC \
    BSL-1.0 bzip2-1.0.6 CC-BY-3.0 CC-BY-4.0 CC-BY-SA-3.0 CC-BY-SA-4.0 CC0-1.0 CDDL-1.0 curl EPL-1.0 EPL-2.0 FSFAP FSFUL \
    FSFULLR FTL HPND ICU IJG ISC Libpng MIT MIT-0 MPL-1.1 MPL-2.0 NCSA OFL-1.1 OLDAP-2.8 OpenSSL PostgreSQL PSF-2.0 \
    Python-2.0 Sleepycat SSH-OpenSSH Unicode-DFS-2016 Unlicense Vim WTFPL X11 Zlib";
/// Each has an id with `-only`, and one with `-or-later`.
const GNU: [&str; 7] = ["GPL-1.0", "GPL-2.0", "GPL-3.0", "LGPL-2.0", "LGPL-2.1", "LGPL-3.0", "AGPL-3.0"];

/// One licence, or a choice among several.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Licence {
    /// An SPDX id.
    Id(String),
    /// An SPDX expression with `OR`.
    Choice(String),
    /// As the package states it.
    Name(String),
}

/// The licences in a `License` field of apk, opkg or Yocto, which use SPDX's names more or less.
pub fn of_field(stated: &str) -> BTreeSet<Licence> {
    let stated = stated.replace('&', " AND ").replace('|', " OR ");
    // OpenWrt, and Alpine in the past, only put spaces between them.
    if stated.split_whitespace().all(|word| spdx_id(word).is_some()) {
        return stated.split_whitespace().filter_map(spdx_id).map(Licence::Id).collect();
    }
    clauses(&stated, spdx_id)
}

/// The licences in a Debian package's copyright file: its `License` fields if it is machine-readable, and otherwise the
/// common licences that it refers to.
pub fn of_copyright_file(text: &str) -> BTreeSet<Licence> {
    let mut licences = BTreeSet::new();
    if text.lines().any(|line| line.starts_with("Format:") || line.starts_with("Format-Specification:")) {
        for stated in text.lines().filter_map(|line| line.strip_prefix("License:")) {
            licences.extend(clauses(stated, debian_id));
        }
    }
    if !licences.is_empty() {
        return licences;
    }
    for rest in text.split(COMMON_LICENSES).skip(1) {
        let name = rest.split(|c: char| !c.is_ascii_alphanumeric() && !"-.".contains(c)).next().unwrap_or_default();
        // The file GPL-2 is also referred to by what may be used under later versions.
        licences.extend(clauses(name.trim_end_matches('.'), spdx_id));
    }
    licences
}

/// Takes `A and B` apart. A statement with a choice or an exception in it stays whole.
fn clauses(stated: &str, id: fn(&str) -> Option<String>) -> BTreeSet<Licence> {
    let spaced = stated.replace('(', " ( ").replace(')', " ) ");
    let words = Vec::from_iter(spaced.split_whitespace());
    if words.iter().any(|word| word.eq_ignore_ascii_case("or") || *word == "(") {
        let as_stated = Vec::from_iter(stated.split_whitespace()).join(" ");
        return [expression(&words, id).map_or(Licence::Name(as_stated), Licence::Choice)].into();
    }
    let names = words.split(|word| word.eq_ignore_ascii_case("and")).map(|name| name.join(" "));
    let names = names.map(|name| name.trim_end_matches(',').to_owned()).filter(|name| !name.is_empty());
    names.map(|name| id(&name).map_or(Licence::Name(name), Licence::Id)).collect()
}

/// The words as an SPDX expression, if they make one and every licence in it has an id.
fn expression(words: &[&str], id: fn(&str) -> Option<String>) -> Option<String> {
    let mut written = String::new();
    let mut depth = 0u32;
    let mut wants_licence = true;
    for word in words {
        match (word.to_uppercase().as_str(), wants_licence) {
            ("(", true) => {
                depth += 1;
                written.push('(');
            }
            (")", false) => {
                depth = depth.checked_sub(1)?;
                written.push(')');
            }
            (operator @ ("AND" | "OR"), false) => {
                written += &format!(" {operator} ");
                wants_licence = true;
            }
            (_, true) => {
                written += &id(word)?;
                wants_licence = false;
            }
            _ => return None,
        }
    }
    (depth == 0 && !wants_licence).then_some(written)
}

/// The id that a name spells, in whatever case.
fn spdx_id(name: &str) -> Option<String> {
    let gnu = name.strip_suffix("-only").or(name.strip_suffix("-or-later"));
    if gnu.is_some_and(|gnu| GNU.contains(&gnu)) {
        return Some(name.to_owned());
    }
    SPDX_IDS.split_whitespace().find(|id| id.eq_ignore_ascii_case(name)).map(str::to_owned)
}

/// The id of one of Debian's short names. There `GPL-2` is that version alone, and `MIT` is any of several licences.
fn debian_id(name: &str) -> Option<String> {
    let (version, range) = name.strip_suffix('+').map_or((name, "only"), |version| (version, "or-later"));
    if let Some(gnu) = GNU.iter().find(|gnu| **gnu == version || gnu.strip_suffix(".0") == Some(version)) {
        return Some(format!("{gnu}-{range}"));
    }
    match name.to_lowercase().as_str() {
        "expat" => Some("MIT".to_owned()),
        "mit" => None,
        _ => spdx_id(name).or_else(|| spdx_id(&format!("{name}.0"))),
    }
}
