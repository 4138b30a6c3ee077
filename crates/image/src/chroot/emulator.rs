//! Finds the qemu-user that runs a foreign root's programs.

use super::protocol::Emulator;
use boardrig_core::{Error, Result, fs};
use std::path::PathBuf;

/// An ELF header up to and with its machine.
const HEADER: usize = 20;
const ARM: u16 = 40;
const AARCH64: u16 = 183;

/// ELF's machine and class, and QEMU's name for them. All are little-endian.
const ARCHITECTURES: [(u16, u8, &str); 9] = [
    (AARCH64, 2, "aarch64"),
    (ARM, 1, "arm"),
    (243, 2, "riscv64"),
    (243, 1, "riscv32"),
    (62, 2, "x86_64"),
    (3, 1, "i386"),
    (8, 1, "mipsel"),
    (21, 2, "ppc64le"),
    (258, 2, "loongarch64"),
];

/// The emulators for a root with this shell. One of this machine's architecture needs none.
pub fn needed_for(shell: &[u8]) -> Result<Vec<Emulator>> {
    let known = ARCHITECTURES.iter().find(|(machine, class, _)| {
        let wanted = header(*machine, *class);
        shell.len() >= HEADER && shell[..6] == wanted[..6] && shell[18..HEADER] == wanted[18..]
    });
    let Some(&(machine, class, name)) = known else {
        let error = Error::failed("the root's /bin/sh is no program of an architecture that boardrig knows");
        return Err(error.help("commands run on little-endian Arm, RISC-V, x86, MIPS, POWER and LoongArch"));
    };
    let host = std::env::consts::ARCH;
    if name == host || name == "i386" && host == "x86_64" {
        return Ok(Vec::new());
    }
    let mut emulators = match find(name) {
        Ok(program) => vec![Emulator { program, header: header(machine, class) }],
        // Most 64-bit Arm processors run 32-bit programs themselves.
        Err(_) if machine == ARM && host == "aarch64" => Vec::new(),
        Err(error) => return Err(error),
    };
    // Vendors' arm64 systems often have some armhf programs.
    if machine == AARCH64 {
        emulators.extend(find("arm").map(|program| Emulator { program, header: header(ARM, 1) }));
    }
    Ok(emulators)
}

/// For `doctor`: the emulators for Arm roots.
pub fn describe() -> Result<String> {
    let foreign = ["aarch64", "arm"].into_iter().filter(|name| *name != std::env::consts::ARCH);
    let programs = foreign.map(|name| Ok(find(name)?.display().to_string())).collect::<Result<Vec<_>>>()?;
    Ok(programs.join(", "))
}

fn header(machine: u16, class: u8) -> Vec<u8> {
    let mut header = vec![0; HEADER];
    header[..7].copy_from_slice(&[0x7F, b'E', b'L', b'F', class, 1, 1]);
    header[16] = 2;
    header[18..].copy_from_slice(&machine.to_le_bytes());
    header
}

/// It must be static, since it runs where this machine's libraries are out of reach.
fn find(architecture: &str) -> Result<PathBuf> {
    let names = [format!("qemu-{architecture}-static"), format!("qemu-{architecture}")];
    let found = names.iter().filter_map(|name| fs::find_program(name)).find(|program| is_static(program));
    found.ok_or_else(|| {
        Error::lab(format!("commands in a root for {architecture} need `{}`, which is not on PATH", names[0]))
            .help("install qemu-user-static")
    })
}

fn is_static(program: &std::path::Path) -> bool {
    use object::Object;
    let bytes = std::fs::read(program).unwrap_or_default();
    object::File::parse(&*bytes).is_ok_and(|elf| elf.section_by_name(".interp").is_none())
}
