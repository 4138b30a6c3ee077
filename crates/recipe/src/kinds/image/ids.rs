//! Identifiers and type codes in partition tables and filesystems.

use crate::At;
use boardrig_core::Error;
use schemars::JsonSchema;
use serde::Deserialize;

/// A 32-bit serial number or a UUID, in the order in which it is written.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct HexId(pub Vec<u8>);

impl HexId {
    pub(super) fn check(id: &Option<At<HexId>>, is_uuid: bool, errors: &mut Vec<Error>) {
        let (bytes, example) = if is_uuid { (16, "3f0c1d52-8a41-4e7b-9c06-5d2e7a90b1c4") } else { (4, "1a2b3c4d") };
        if let Some(id) = id.as_ref().filter(|id| id.0.len() != bytes) {
            let error = id.error(format!("this identifier must have {} hexadecimal digits", bytes * 2));
            errors.push(error.help(format!("write it like `{example}`")));
        }
    }
}

impl TryFrom<String> for HexId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        hex::decode(text.to_lowercase().trim_start_matches("0x").replace('-', ""))
            .map(HexId)
            .map_err(|_| format!("`{text}` is not an identifier; write a UUID, or 8 hexadecimal digits"))
    }
}

/// A partition's type in each kind of table that can express it.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct PartitionType {
    pub mbr: Option<u8>,
    pub gpt: Option<u128>,
}

impl PartitionType {
    /// A Linux filesystem.
    pub const LINUX: Self = Self::both(0x83, 0x0FC63DAF_8483_4772_8E79_3D69D8477DE4);
    /// FAT32 with LBA in an MBR, and basic data in a GPT.
    pub const FAT: Self = Self::both(0x0C, 0xEBD0A0A2_B9E5_4433_87C0_68B6B72699C7);
    const EFI: Self = Self::both(0xEF, 0xC12A7328_F81F_11D2_BA4B_00A0C93EC93B);
    const SWAP: Self = Self::both(0x82, 0x0657FD6D_A4AB_43C4_84E5_0933C84B4F4F);

    const fn both(mbr: u8, gpt: u128) -> Self {
        PartitionType { mbr: Some(mbr), gpt: Some(gpt) }
    }
}

impl TryFrom<String> for PartitionType {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let word = text.to_lowercase();
        let digits = word.trim_start_matches("0x").replace('-', "");
        let is_byte = digits.len() <= 2;
        match (word.as_str(), u128::from_str_radix(&digits, 16)) {
            ("linux", _) => Ok(Self::LINUX),
            ("fat", _) => Ok(Self::FAT),
            ("efi", _) => Ok(Self::EFI),
            ("swap", _) => Ok(Self::SWAP),
            (_, Ok(0x05 | 0x0F | 0x85 | 0xEE)) if is_byte => {
                Err(format!("type `{text}` stands for another partition table; use `table: gpt` for more partitions"))
            }
            (_, Ok(code @ 1..)) if is_byte => Ok(PartitionType { mbr: Some(code as u8), gpt: None }),
            (_, Ok(guid @ 1..)) if digits.len() == 32 => Ok(PartitionType { mbr: None, gpt: Some(guid) }),
            _ => Err(format!(
                "`{text}` is not a partition type; write `linux`, `fat`, `efi`, `swap`, a code like `0x0c`, or a GUID"
            )),
        }
    }
}
