//! Writes the index files that `depmod` would: text for BusyBox's modprobe, and tries for kmod's.
//!
//! The host may have no `depmod`, and a root filesystem here is only a tree in memory.

use super::install::{Kernel, ModuleFile};
use super::module::name_of;
use crate::tree::Tree;
use boardrig_core::Result;
use std::collections::{BTreeMap, BTreeSet};

/// Whether `modules.dep` lists other modules than these.
pub fn is_stale(tree: &Tree, folder: &str, paths: &BTreeMap<String, String>) -> Result<bool> {
    let index = tree.text_or_empty(&format!("{folder}/modules.dep"))?;
    let listed: BTreeSet<String> = index.lines().filter_map(|line| name_of(line.split(':').next()?)).collect();
    Ok(!listed.iter().eq(paths.keys()))
}

/// Each alias of a driver that is part of the kernel, with that driver's name.
pub fn built_in_aliases(tree: &Tree, folder: &str) -> Result<Vec<(String, String)>> {
    let info = tree.bytes_or_empty(&format!("{folder}/modules.builtin.modinfo"))?;
    let info = String::from_utf8_lossy(&info);
    let pairs = info.split('\0').filter_map(|item| item.split_once(".alias=")).filter(|(name, _)| !name.contains('='));
    Ok(pairs.map(|(name, alias)| (alias.to_owned(), name.to_owned())).collect())
}

/// Writes every index of the kernel whose modules are in `folder`.
pub fn write(tree: &mut Tree, folder: &str, kernel: &Kernel) -> Result<()> {
    // Where two modules claim one device, the one that the kernel's build lists first wins.
    let order = tree.text_or_empty(&format!("{folder}/modules.order"))?;
    let rank: BTreeMap<String, usize> = order.lines().filter_map(name_of).zip(0..).collect();
    let mut modules: Vec<_> = kernel.values().collect();
    modules.sort_by_key(|file| rank.get(&file.module.name).copied().unwrap_or(usize::MAX));

    let [mut dep, mut alias, mut symbols, mut softdep, mut devname] = [(); 5].map(|()| String::new());
    let [mut by_name, mut by_alias, mut by_symbol] = [(); 3].map(|()| Vec::new());
    for ModuleFile { path, module } in modules {
        let name = &module.name;
        let mut needed = Vec::new();
        dependencies(name, kernel, &mut BTreeSet::new(), &mut needed);
        let line = needed.iter().rev().skip(1).fold(format!("{path}:"), |line, path| format!("{line} {path}"));
        dep += &format!("{line}\n");
        by_name.push((name.clone(), line));
        for pattern in &module.aliases {
            alias += &format!("alias {pattern} {name}\n");
            by_alias.push((normalised(pattern), name.clone()));
        }
        for symbol in &module.exports {
            symbols += &format!("alias symbol:{symbol} {name}\n");
            by_symbol.push((format!("symbol:{symbol}"), name.clone()));
        }
        softdep.extend(module.softdeps.iter().map(|others| format!("softdep {name} {others}\n")));
        devname.extend(module.device_node().map(|node| format!("{name} {node}\n")));
    }
    let texts = [("dep", dep), ("alias", alias), ("symbols", symbols), ("softdep", softdep), ("devname", devname)];
    for (end, text) in texts {
        tree.write(&format!("{folder}/modules.{end}"), text, 0o644)?;
    }
    let built_in = tree.text_or_empty(&format!("{folder}/modules.builtin"))?;
    let built_in = built_in.lines().filter_map(name_of).map(|name| (name, String::new()));
    let built_in_aliases = built_in_aliases(tree, folder)?.into_iter().map(|(alias, name)| (normalised(&alias), name));
    let mut tries = vec![("dep", by_name), ("alias", by_alias), ("symbols", by_symbol)];
    tries.extend([("builtin", built_in.collect()), ("builtin.alias", built_in_aliases.collect())]);
    for (end, pairs) in tries {
        tree.write(&format!("{folder}/modules.{end}.bin"), trie(&pairs), 0o644)?;
    }
    Ok(())
}

/// The paths to load, in order, ending with the module's own.
fn dependencies<'a>(name: &'a str, kernel: &'a Kernel, seen: &mut BTreeSet<&'a str>, order: &mut Vec<&'a str>) {
    let Some(ModuleFile { path, module }) = kernel.get(name) else { return };
    if seen.insert(name) {
        for needed in &module.depends {
            dependencies(needed, kernel, seen, order);
        }
        order.push(path);
    }
}

/// `-` becomes `_`, except in a range such as `[0-9]`.
fn normalised(alias: &str) -> String {
    let mut in_range = false;
    let mut normal = String::new();
    for c in alias.chars() {
        in_range = c == '[' || in_range && c != ']';
        normal.push(if c == '-' && !in_range { '_' } else { c });
    }
    normal
}

/// kmod's index, version 2.1. An earlier pair has priority.
fn trie(pairs: &[(String, String)]) -> Vec<u8> {
    let usable = pairs.iter().zip(0..).filter(|((key, _), _)| key.is_ascii() && key.len() < 1024);
    let mut entries: Vec<_> =
        usable.map(|((key, value), priority)| (key.as_bytes(), priority, value.as_str())).collect();
    entries.sort_unstable();
    let mut bytes = [0xB007_F457u32, 0x0002_0001, 0].map(u32::to_be_bytes).concat();
    let root = node(&entries, 0, &mut bytes);
    bytes[8..12].copy_from_slice(&root.to_be_bytes());
    bytes
}

/// Writes the node for sorted keys that agree in their first `depth` bytes, and returns its offset with flags for the
/// parts that it has: a prefix, children and values.
fn node(entries: &[(&[u8], u32, &str)], depth: usize, bytes: &mut Vec<u8>) -> u32 {
    let [first, last] = [entries.first(), entries.last()].map(|entry| entry.map_or(&[][..], |entry| &entry.0[depth..]));
    let prefix = &first[..first.iter().zip(last).take_while(|(a, b)| a == b).count()];
    let end = depth + prefix.len();
    let (values, longer) = entries.split_at(entries.partition_point(|entry| entry.0.len() == end));
    let groups = longer.chunk_by(|a, b| a.0[end] == b.0[end]);
    let children: BTreeMap<u8, u32> = groups.map(|group| (group[0].0[end], node(group, end + 1, bytes))).collect();
    let mut offset = bytes.len() as u32;
    if !prefix.is_empty() {
        offset |= 1 << 31;
        bytes.extend(prefix.iter().chain(&[0]));
    }
    if let (Some(low), Some(high)) = (children.keys().next(), children.keys().next_back()) {
        offset |= 1 << 29;
        bytes.extend([low, high]);
        bytes.extend((*low..=*high).flat_map(|byte| children.get(&byte).copied().unwrap_or(0).to_be_bytes()));
    }
    if !values.is_empty() {
        offset |= 1 << 30;
        bytes.extend((values.len() as u32).to_be_bytes());
        for (_, priority, value) in values {
            bytes.extend(priority.to_be_bytes().into_iter().chain(value.bytes()).chain([0]));
        }
    }
    offset
}
