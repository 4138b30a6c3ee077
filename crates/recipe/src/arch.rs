//! Names of processor architectures.

/// Each architecture's names. The first is what `uname -m` usually prints.
const ARCHES: [&[&str]; 3] = [&["aarch64", "arm64"], &["x86_64", "amd64"], &["armv7l", "armv7", "armhf", "armv8l"]];

/// The one name for all that mean the same architecture.
pub fn arch_family(name: &str) -> &str {
    ARCHES.iter().find(|names| names.contains(&name)).map_or(name, |names| names[0])
}
