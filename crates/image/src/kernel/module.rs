//! What a `.ko` file says about itself and about the kernel that it needs.

use boardrig_core::stream::decompressed;
use boardrig_core::{Context, Error, Result};
use object::{Architecture, Object, ObjectSection, ObjectSymbol};
use std::collections::BTreeMap;
use std::io::Read;

const OTHER: &str = "another architecture";
const LARGEST: u64 = 1 << 30;
/// The size of an entry of `__versions`: a word with the CRC, then the symbol's name.
const VERSION_ENTRY: usize = 64;

#[derive(Clone)]
pub struct Module {
    /// As the kernel spells it, with `_` for `-`.
    pub name: String,
    pub architecture: &'static str,
    /// The kernel's release, then the options that must match.
    pub vermagic: String,
    pub depends: Vec<String>,
    pub aliases: Vec<String>,
    pub softdeps: Vec<String>,
    /// The CRC that it expects of each symbol that it uses.
    pub versions: BTreeMap<String, u32>,
    pub exports: Vec<String>,
}

/// The module's name, if a file of this name is one.
pub fn name_of(path: &str) -> Option<String> {
    let file = path.rsplit('/').next()?;
    [".ko", ".ko.xz", ".ko.zst", ".ko.gz"]
        .iter()
        .find_map(|end| file.strip_suffix(end))
        .map(|stem| stem.replace('-', "_"))
}

/// The ELF file in a module that may be compressed.
pub fn expand(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut elf = Vec::with_capacity(bytes.len());
    decompressed(bytes).and_then(|from| from.take(LARGEST).read_to_end(&mut elf)).context(|| "cannot decompress it")?;
    Ok(elf)
}

impl Module {
    pub fn parse(name: String, elf: &[u8]) -> Result<Module> {
        let file = object::File::parse(elf).context(|| "it is not a kernel module")?;
        let section =
            |name: &str| file.section_by_name(name).and_then(|section| section.data().ok()).unwrap_or_default();
        let info = String::from_utf8_lossy(section(".modinfo"));
        let values = |key: &str| -> Vec<String> {
            info.split('\0')
                .filter_map(|item| item.strip_prefix(key)?.strip_prefix('='))
                .map(|value| value.trim().to_owned())
                .collect()
        };
        let vermagic =
            values("vermagic").pop().ok_or_else(|| Error::failed("it is not a kernel module: it has no vermagic"))?;
        let word = if file.is_64() { 8 } else { 4 };
        let version = |entry: &[u8]| {
            let symbol = std::ffi::CStr::from_bytes_until_nul(&entry[word..]).ok()?.to_str().ok()?;
            let crc = match file.is_little_endian() {
                true => u32::from_le_bytes(*entry.first_chunk()?),
                false => u32::from_be_bytes(*entry[..word].last_chunk()?),
            };
            (!symbol.is_empty() && symbol.bytes().all(|byte| byte.is_ascii_graphic())).then(|| (symbol.to_owned(), crc))
        };
        Ok(Module {
            name,
            architecture: match file.architecture() {
                Architecture::Arm => "arm",
                Architecture::Aarch64 => "aarch64",
                Architecture::Riscv32 => "riscv32",
                Architecture::Riscv64 => "riscv64",
                Architecture::I386 => "i386",
                Architecture::X86_64 => "x86_64",
                _ => OTHER,
            },
            vermagic,
            depends: values("depends")
                .join(",")
                .split(',')
                .filter(|name| !name.is_empty())
                .map(|name| name.replace('-', "_"))
                .collect(),
            aliases: values("alias"),
            softdeps: values("softdep"),
            // Some distributions have a layout of their own, which gives none.
            versions: section("__versions")
                .chunks_exact(VERSION_ENTRY)
                .map(version)
                .collect::<Option<_>>()
                .unwrap_or_default(),
            exports: file
                .symbols()
                .filter_map(|symbol| symbol.name().ok()?.strip_prefix("__ksymtab_"))
                .map(str::to_owned)
                .collect(),
        })
    }

    /// What `uname -r` prints on its kernel.
    pub fn release(&self) -> &str {
        self.vermagic.split(' ').next().unwrap_or_default()
    }

    /// `machine` is as `uname -m` prints it.
    pub fn runs_on(&self, machine: &str) -> bool {
        match self.architecture {
            "i386" => machine.ends_with("86"),
            // A 64-bit kernel gives this name to 32-bit programs.
            "aarch64" if machine == "armv8l" => true,
            OTHER => !["arm", "aarch64", "riscv", "x86"].iter().any(|known| machine.starts_with(known)),
            known => machine.starts_with(known),
        }
    }

    /// Whether it claims devices with this `compatible`. I2C and SPI also match by the part after the vendor.
    pub fn drives(&self, compatible: &str) -> bool {
        self.aliases.iter().any(|alias| alias_matches(alias, compatible))
    }
}

pub fn alias_matches(alias: &str, compatible: &str) -> bool {
    match alias.split_once(':') {
        Some(("of", pattern)) => pattern.ends_with(&format!("*C{}", compatible.replace(' ', "_"))),
        Some(("i2c" | "spi", device)) => compatible.rsplit(',').next() == Some(device),
        _ => false,
    }
}
