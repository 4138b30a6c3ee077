//! Reads what a `.ko` file says about itself and about the kernel that it needs.
//!
//! The facts come from the ELF sections `.modinfo` and `__versions`, and from the symbol table.

use boardrig_core::stream::decompressed;
use boardrig_core::{Context, Error, Result};
use object::{Architecture, Endian, Object, ObjectSection, ObjectSymbol};
use std::collections::BTreeMap;
use std::io::Read;

const OTHER: &str = "another architecture";
const MAX_SIZE: u64 = 1 << 30;
/// The size of an entry of `__versions`: a word with the CRC, then the symbol's name.
const VERSION_ENTRY: usize = 64;

/// One kernel module.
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
    let stem = [".ko", ".ko.xz", ".ko.zst", ".ko.gz"].iter().find_map(|end| file.strip_suffix(end))?;
    Some(stem.replace('-', "_"))
}

/// The ELF file in a module that may be compressed.
pub fn expand(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut elf = Vec::with_capacity(bytes.len());
    let read = decompressed(bytes).and_then(|from| from.take(MAX_SIZE).read_to_end(&mut elf));
    read.context(|| "cannot decompress it")?;
    Ok(elf)
}

impl Module {
    /// Reads an uncompressed module.
    pub fn parse(name: String, elf: &[u8]) -> Result<Module> {
        let file = object::File::parse(elf).context(|| "it is not a kernel module")?;
        let info = String::from_utf8_lossy(section(&file, ".modinfo"));
        let Some(vermagic) = values(&info, "vermagic").pop() else {
            return Err(Error::failed("it is not a kernel module: it has no vermagic"));
        };
        let depends = values(&info, "depends").join(",").replace('-', "_");
        let exports = file.symbols().filter_map(|symbol| symbol.name().ok()?.strip_prefix("__ksymtab_"));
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
            depends: depends.split(',').filter(|name| !name.is_empty()).map(str::to_owned).collect(),
            aliases: values(&info, "alias"),
            softdeps: values(&info, "softdep"),
            versions: symbol_versions(&file).unwrap_or_default(),
            exports: exports.map(str::to_owned).collect(),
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

    /// Whether it claims devices with this `compatible`.
    pub fn drives(&self, compatible: &str) -> bool {
        self.aliases.iter().any(|alias| alias_matches(alias, compatible))
    }

    /// The rest of its first alias that starts with `prefix`.
    fn alias_after(&self, prefix: &str) -> Option<&str> {
        self.aliases.iter().find_map(|alias| alias.strip_prefix(prefix))
    }

    /// The name, type and numbers of the device node that loads it, as in `fuse c10:229`.
    pub(super) fn device_node(&self) -> Option<String> {
        [("c", "char-major-"), ("b", "block-major-")].into_iter().find_map(|(kind, prefix)| {
            let (major, minor) = self.alias_after(prefix)?.split_once('-')?;
            Some(format!("{} {kind}{major}:{minor}", self.alias_after("devname:")?))
        })
    }
}

fn section<'a>(file: &object::File<'a>, name: &str) -> &'a [u8] {
    file.section_by_name(name).and_then(|section| section.data().ok()).unwrap_or_default()
}

/// Every value of one key of `.modinfo`.
fn values(info: &str, key: &str) -> Vec<String> {
    info.split('\0').filter_map(|item| Some(item.strip_prefix(key)?.strip_prefix('=')?.trim().to_owned())).collect()
}

/// Nothing, where a distribution has its own layout of `__versions`.
fn symbol_versions(file: &object::File) -> Option<BTreeMap<String, u32>> {
    let mut versions = BTreeMap::new();
    for entry in section(file, "__versions").chunks_exact(VERSION_ENTRY) {
        let (word, name) = entry.split_at(if file.is_64() { 8 } else { 4 });
        let symbol = std::ffi::CStr::from_bytes_until_nul(name).ok()?.to_str().ok()?;
        if symbol.is_empty() || !symbol.bytes().all(|byte| byte.is_ascii_graphic()) {
            return None;
        }
        let low_half = if file.is_little_endian() { word.first_chunk() } else { word.last_chunk() };
        versions.insert(symbol.to_owned(), file.endianness().read_u32(*low_half?));
    }
    Some(versions)
}

/// Whether an alias claims devices with this `compatible`. I2C and SPI also match by the part after the vendor.
pub fn alias_matches(alias: &str, compatible: &str) -> bool {
    match alias.split_once(':') {
        Some(("of", pattern)) => pattern.ends_with(&format!("*C{}", compatible.replace(' ', "_"))),
        Some(("i2c" | "spi", device)) => compatible.rsplit(',').next() == Some(device),
        _ => false,
    }
}
