//! Which of a root's kernels the board boots. An upgraded system keeps the modules of its older ones.

use super::releases;
use crate::layout::Part;
use crate::tree::Tree;
use boardrig_core::Result;

/// Where a boot partition's files are: at its top, or in the root's `/boot`.
const FOLDERS: [&str; 2] = ["", "/boot"];
const KERNELS: [&str; 5] = ["vmlinuz", "Image", "Image.gz", "zImage", "uImage"];
const SETTINGS: [&str; 2] = ["uEnv.txt", "config.txt"];

/// The releases that the boot configuration names, of those that the root has modules for. Empty if it names none.
pub fn booted(parts: &[Part], root: usize) -> Result<Vec<String>> {
    let mut all = parts[root].volume.as_ref().map(|volume| releases(&volume.tree)).unwrap_or_default();
    if all.len() < 2 {
        return Ok(all);
    }
    let mut configured = Vec::new();
    let mut linked = Vec::new();
    for tree in parts.iter().filter_map(|part| Some(&part.volume.as_ref()?.tree)) {
        for folder in FOLDERS {
            let kernels = configured_kernels(tree, folder)?;
            let real = kernels.iter().filter_map(|path| tree.real_path(path));
            configured.extend(real.chain(kernels.iter().cloned()));
            linked.extend(KERNELS.iter().filter_map(|name| tree.real_path(&format!("{folder}/{name}"))));
        }
    }
    let is_configured = all.iter().any(|release| is_named(release, &configured));
    all.retain(|release| is_named(release, if is_configured { &configured } else { &linked }));
    Ok(all)
}

fn is_named(release: &str, paths: &[String]) -> bool {
    paths.iter().any(|path| path.trim_end_matches(".gz").trim_end_matches(".img").ends_with(release))
}

/// The kernel of extlinux.conf's default label, and those that U-Boot's and Raspberry Pi's settings name.
fn configured_kernels(tree: &Tree, folder: &str) -> Result<Vec<String>> {
    let mut kernels = Vec::new();
    let menu = tree.bytes_or_empty(&format!("{folder}/extlinux/extlinux.conf"))?;
    let menu = String::from_utf8_lossy(&menu);
    let lines = Vec::from_iter(menu.lines().filter_map(|line| line.trim().split_once(char::is_whitespace)));
    let default = lines.iter().find(|(word, _)| word.eq_ignore_ascii_case("default")).map(|(_, label)| label.trim());
    let label =
        lines.iter().position(|(word, label)| word.eq_ignore_ascii_case("label") && Some(label.trim()) == default);
    let mut chosen = lines[label.unwrap_or(0)..].iter();
    let kernel = chosen.find(|(word, _)| matches!(word.to_lowercase().as_str(), "kernel" | "linux"));
    kernels.extend(kernel.map(|(_, path)| path.trim().to_owned()));
    for name in SETTINGS {
        let settings = tree.bytes_or_empty(&format!("{folder}/{name}"))?;
        for line in String::from_utf8_lossy(&settings).lines() {
            if let Some(("uname_r" | "kernel" | "bootfile", value)) = line.trim().split_once('=') {
                kernels.push(value.to_owned());
            }
        }
    }
    Ok(kernels)
}
