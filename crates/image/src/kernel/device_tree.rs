//! Flattened device trees: enough to list what an overlay adds, and to set a property of `/chosen`.

use boardrig_core::{Error, Result};
use std::ffi::CStr;

const MAGIC: u32 = 0xD00D_FEED;
const BEGIN: u32 = 1;
const END: u32 = 2;
const PROPERTY: u32 = 3;
const NOTHING: u32 = 4;
const FINISH: u32 = 9;

enum Token {
    Begin(String),
    Property(String, Vec<u8>),
    End,
}

pub struct DeviceTree {
    boot_cpu: u32,
    /// Reserved memory, with its closing entry.
    reserved: Vec<u8>,
    tokens: Vec<Token>,
}

impl DeviceTree {
    pub fn parse(bytes: &[u8]) -> Result<DeviceTree> {
        DeviceTree::read(bytes)
            .ok_or_else(|| Error::failed("it is not a compiled device tree").help("compile the source with `dtc`"))
    }

    fn read(bytes: &[u8]) -> Option<DeviceTree> {
        let word = |at: usize| Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
        let text = |at: usize| Some(CStr::from_bytes_until_nul(bytes.get(at..)?).ok()?.to_str().ok()?.to_owned());
        word(0).filter(|magic| *magic == MAGIC)?;
        let (mut at, names, reserved) = (word(8)? as usize, word(12)? as usize, bytes.get(word(16)? as usize..)?);
        let entries = reserved.chunks_exact(16).position(|entry| entry == [0; 16])? + 1;
        let mut tree =
            DeviceTree { boot_cpu: word(28)?, reserved: reserved[..entries * 16].to_vec(), tokens: Vec::new() };
        loop {
            let (token, len) = match word(at)? {
                BEGIN => text(at + 4)
                    .map(|name| (name.len() + 1, name))
                    .map(|(len, name)| (Some(Token::Begin(name)), len))?,
                PROPERTY => {
                    let value = bytes.get(at + 12..)?.get(..word(at + 4)? as usize)?;
                    (Some(Token::Property(text(names + word(at + 8)? as usize)?, value.to_vec())), 8 + value.len())
                }
                END => (Some(Token::End), 0),
                NOTHING => (None, 0),
                FINISH => return matches!(tree.tokens[..], [Token::Begin(_), .., Token::End]).then_some(tree),
                _ => return None,
            };
            tree.tokens.extend(token);
            at += 4 + len.next_multiple_of(4);
        }
    }

    /// Each node's path, and the position and number of its properties.
    fn nodes(&self) -> Vec<(String, std::ops::Range<usize>)> {
        let (mut path, mut nodes) = (Vec::new(), Vec::new());
        for (index, token) in self.tokens.iter().enumerate() {
            match token {
                Token::Begin(name) => {
                    path.push(name.as_str());
                    let count = self.tokens[index + 1..]
                        .iter()
                        .take_while(|token| matches!(token, Token::Property(..)))
                        .count();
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
        let device = |(path, properties): (String, std::ops::Range<usize>)| {
            let strings = |wanted: &str| {
                self.tokens[properties.clone()].iter().find_map(|token| match token {
                    Token::Property(name, value) if name == wanted => Some(
                        String::from_utf8_lossy(value).split_terminator('\0').map(str::to_owned).collect::<Vec<_>>(),
                    ),
                    _ => None,
                })
            };
            let (fragment, below) = path.split_once("/__overlay__")?;
            let is_added =
                !fragment.starts_with("/__") && strings("status").is_none_or(|status| status != ["disabled"]);
            Some((
                if below.is_empty() { fragment } else { below }.to_owned(),
                strings("compatible").filter(|_| is_added)?,
            ))
        };
        self.nodes().into_iter().filter_map(device).collect()
    }

    pub fn set_chosen(&mut self, name: &str, value: Vec<u8>) {
        let property = Token::Property(name.to_owned(), value);
        match self.nodes().into_iter().find(|(path, _)| path == "/chosen") {
            Some((_, properties)) => {
                let old =
                    properties.clone().find(|at| matches!(&self.tokens[*at], Token::Property(old, _) if old == name));
                self.tokens.splice(old.map_or(properties.end..properties.end, |at| at..at + 1), [property]);
            }
            None => {
                let last = self.tokens.len() - 1;
                self.tokens.splice(last..last, [Token::Begin("chosen".to_owned()), property, Token::End]);
            }
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let (mut structure, mut names) = (Vec::new(), Vec::new());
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
        let (structure_at, names_at) = (40 + reserved, 40 + reserved + structure_len);
        let header =
            [MAGIC, names_at + names_len, structure_at, names_at, 40, 17, 16, self.boot_cpu, names_len, structure_len];
        [header.map(u32::to_be_bytes).concat(), self.reserved.clone(), structure, names].concat()
    }
}
