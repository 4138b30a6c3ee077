//! Flattened device trees (`.dtb` and `.dtbo`): enough to list what an overlay adds, and to set a property of `/chosen`.
//!
//! A tree is kept as the flat list of tokens that the file has, so it can be written back without losing anything.

use boardrig_core::{Error, Result};
use std::ffi::CStr;
use std::ops::Range;

const MAGIC: u32 = 0xD00D_FEED;
const BEGIN: u32 = 1;
const END: u32 = 2;
const PROPERTY: u32 = 3;
const NOP: u32 = 4;
const FINISH: u32 = 9;

enum Token {
    Begin(String),
    Property(String, Vec<u8>),
    End,
}

/// A compiled device tree or overlay.
pub struct DeviceTree {
    boot_cpu: u32,
    /// Reserved memory, with its closing entry.
    reserved: Vec<u8>,
    tokens: Vec<Token>,
}

impl DeviceTree {
    /// Reads a compiled tree.
    pub fn parse(bytes: &[u8]) -> Result<DeviceTree> {
        DeviceTree::read(bytes)
            .ok_or_else(|| Error::failed("it is not a compiled device tree").help("compile the source with `dtc`"))
    }

    fn read(bytes: &[u8]) -> Option<DeviceTree> {
        if word(bytes, 0)? != MAGIC {
            return None;
        }
        let boot_cpu = word(bytes, 28)?;
        let names = word(bytes, 12)? as usize;
        let reserved = bytes.get(word(bytes, 16)? as usize..)?;
        let entries = reserved.chunks_exact(16).position(|entry| entry == [0; 16])? + 1;
        let mut tree = DeviceTree { boot_cpu, reserved: reserved[..entries * 16].to_vec(), tokens: Vec::new() };
        let mut at = word(bytes, 8)? as usize;
        loop {
            match word(bytes, at)? {
                BEGIN => {
                    let name = string(bytes, at + 4)?;
                    at += (name.len() + 1).next_multiple_of(4);
                    tree.tokens.push(Token::Begin(name));
                }
                PROPERTY => {
                    let value = bytes.get(at + 12..)?.get(..word(bytes, at + 4)? as usize)?;
                    let name = string(bytes, names + word(bytes, at + 8)? as usize)?;
                    at += 8 + value.len().next_multiple_of(4);
                    tree.tokens.push(Token::Property(name, value.to_vec()));
                }
                END => tree.tokens.push(Token::End),
                NOP => {}
                FINISH => return matches!(tree.tokens[..], [Token::Begin(_), .., Token::End]).then_some(tree),
                _ => return None,
            }
            at += 4;
        }
    }

    /// Each node's path, and which tokens are its properties.
    fn nodes(&self) -> Vec<(String, Range<usize>)> {
        let mut path = Vec::new();
        let mut nodes = Vec::new();
        for (index, token) in self.tokens.iter().enumerate() {
            match token {
                Token::Begin(name) => {
                    path.push(name.as_str());
                    let rest = self.tokens[index + 1..].iter();
                    let count = rest.take_while(|token| matches!(token, Token::Property(..))).count();
                    nodes.push((path.join("/"), index + 1..index + 1 + count));
                }
                Token::End => drop(path.pop()),
                Token::Property(..) => {}
            }
        }
        nodes
    }

    /// The enabled nodes to which an overlay gives a `compatible`, each with those strings.
    pub fn added_devices(&self) -> Vec<(String, Vec<String>)> {
        let mut devices = Vec::new();
        for (path, properties) in self.nodes() {
            let Some((fragment, below)) = path.split_once("/__overlay__") else { continue };
            let is_enabled = self.strings(&properties, "status").is_none_or(|status| status != ["disabled"]);
            if is_enabled && !fragment.starts_with("/__") {
                let node = if below.is_empty() { fragment } else { below };
                devices.extend(self.strings(&properties, "compatible").map(|strings| (node.to_owned(), strings)));
            }
        }
        devices
    }

    /// Which token among a node's properties has this name.
    fn position(&self, properties: &Range<usize>, name: &str) -> Option<usize> {
        properties.clone().find(|at| matches!(&self.tokens[*at], Token::Property(other, _) if other == name))
    }

    fn strings(&self, properties: &Range<usize>, name: &str) -> Option<Vec<String>> {
        let Token::Property(_, value) = &self.tokens[self.position(properties, name)?] else { return None };
        Some(String::from_utf8_lossy(value).split_terminator('\0').map(str::to_owned).collect())
    }

    /// Sets a property of `/chosen`, and adds that node if it is missing.
    pub fn set_chosen(&mut self, name: &str, value: Vec<u8>) {
        let property = Token::Property(name.to_owned(), value);
        let Some((_, properties)) = self.nodes().into_iter().find(|(path, _)| path == "/chosen") else {
            let last = self.tokens.len() - 1;
            self.tokens.splice(last..last, [Token::Begin("chosen".to_owned()), property, Token::End]);
            return;
        };
        match self.position(&properties, name) {
            Some(at) => self.tokens[at] = property,
            None => self.tokens.insert(properties.end, property),
        }
    }

    /// The tree as a file of version 17.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut structure = Vec::new();
        let mut names = Vec::new();
        for token in &self.tokens {
            match token {
                Token::Begin(name) => structure.extend(BEGIN.to_be_bytes().into_iter().chain(name.bytes()).chain([0])),
                Token::End => structure.extend(END.to_be_bytes()),
                Token::Property(name, value) => {
                    structure.extend([PROPERTY, value.len() as u32, names.len() as u32].map(u32::to_be_bytes).concat());
                    structure.extend(value);
                    names.extend(name.bytes().chain([0]));
                }
            }
            structure.resize(structure.len().next_multiple_of(4), 0);
        }
        structure.extend(FINISH.to_be_bytes());
        let [reserved, structure_len, names_len] = [&self.reserved, &structure, &names].map(|part| part.len() as u32);
        let structure_at = 40 + reserved;
        let names_at = structure_at + structure_len;
        let header =
            [MAGIC, names_at + names_len, structure_at, names_at, 40, 17, 16, self.boot_cpu, names_len, structure_len];
        [header.map(u32::to_be_bytes).concat(), self.reserved.clone(), structure, names].concat()
    }
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn string(bytes: &[u8], at: usize) -> Option<String> {
    Some(CStr::from_bytes_until_nul(bytes.get(at..)?).ok()?.to_str().ok()?.to_owned())
}
