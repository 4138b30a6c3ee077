//! Identifiers and type codes in partition tables and filesystems.

use super::PartitionTable;
use crate::At;
use boardrig_core::{Error, text};
use schemars::JsonSchema;
use serde::Deserialize;

/// A 32-bit serial number or a UUID, in the order in which it is written.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct HexId(pub Vec<u8>);

impl HexId {
    /// Checks an image's `id` for this kind of table.
    pub fn check_of_table(id: &Option<At<HexId>>, table: PartitionTable, errors: &mut Vec<Error>) {
        match id {
            Some(id) if table == PartitionTable::None => {
                errors.push(id.error("an image without a table has no `id`").help("remove this key"));
            }
            _ => HexId::check(id, table.has_gpt(), errors),
        }
    }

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
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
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

    const fn both(mbr: u8, gpt: u128) -> Self {
        PartitionType { mbr: Some(mbr), gpt: Some(gpt) }
    }

    const fn gpt(gpt: u128) -> Self {
        PartitionType { mbr: None, gpt: Some(gpt) }
    }
}

const TYPE_NAMES: &[(&str, PartitionType)] = &[
    ("linux", PartitionType::LINUX),
    ("fat", PartitionType::FAT),
    ("efi", PartitionType::both(0xEF, 0xC12A7328_F81F_11D2_BA4B_00A0C93EC93B)),
    ("esp", PartitionType::both(0xEF, 0xC12A7328_F81F_11D2_BA4B_00A0C93EC93B)),
    ("swap", PartitionType::both(0x82, 0x0657FD6D_A4AB_43C4_84E5_0933C84B4F4F)),
    ("raid", PartitionType::both(0xFD, 0xA19D880F_05FC_4D3B_A006_743F0F84911E)),
    ("lvm", PartitionType::both(0x8E, 0xE6D6D379_F507_44C2_A23C_238F2A3DF928)),
    ("xbootldr", PartitionType::both(0xEA, 0xBC13C2FF_59E6_4262_A352_B275FD6F7172)),
    ("bios-boot", PartitionType::gpt(0x21686148_6449_6E6F_744E_656564454649)),
    ("u-boot-env", PartitionType::gpt(0x3DE21764_95BD_54BD_A5C3_4ABE786F38A8)),
    ("barebox-env", PartitionType::gpt(0x6C3737F2_07F8_45D1_AD45_15D260AAB24D)),
    ("barebox-state", PartitionType::gpt(0x4778ED65_BF42_45FA_9C5B_287A1DC4AAB1)),
    ("home", PartitionType::gpt(0x933AC7E1_2EB4_4F13_B844_0E14E2AEF915)),
    ("srv", PartitionType::gpt(0x3B8F8425_20E0_4F3B_907F_1A25A76F98E8)),
    ("var", PartitionType::gpt(0x4D21B016_B534_45C2_A9FB_5C16E091FD2D)),
    ("tmp", PartitionType::gpt(0x7EC6F557_3BC5_4ACA_B293_16EF5DF639D1)),
    ("root-arm", PartitionType::gpt(0x69DAD710_2CE4_4E3C_B16C_21A1D49ABED3)),
    ("root-arm64", PartitionType::gpt(0xB921B045_1DF0_41C3_AF44_4C6F280D3FAE)),
    ("root-riscv64", PartitionType::gpt(0x72EC70A6_CF74_40E6_BD49_4BDA08E8F224)),
    ("root-x86-64", PartitionType::gpt(0x4F68BCE3_E8CD_4DB1_96E7_FBCAF984B709)),
];

impl TryFrom<String> for PartitionType {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let word = text.to_lowercase();
        if let Some((_, kind)) = TYPE_NAMES.iter().find(|(name, _)| *name == word) {
            return Ok(*kind);
        }
        let digits = word.trim_start_matches("0x").replace('-', "");
        let is_byte = digits.len() <= 2;
        match u128::from_str_radix(&digits, 16) {
            Ok(0x05 | 0x0F | 0x85 | 0xEE) if is_byte => {
                Err(format!("type `{text}` stands for another partition table; use `logical: true` or `table: hybrid`"))
            }
            Ok(code @ 1..) if is_byte => Ok(PartitionType { mbr: Some(code as u8), gpt: None }),
            Ok(guid @ 1..) if digits.len() == 32 => Ok(PartitionType::gpt(guid)),
            _ => {
                let names = Vec::from_iter(TYPE_NAMES.iter().map(|(name, _)| *name)).join(", ");
                Err(format!("`{text}` is not a partition type; write a code like `0x0c`, a GUID, or one of {names}"))
            }
        }
    }
}

/// One of the 64 flags of a partition in a GPT, by the number of its bit.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct GptAttribute(pub u8);

const ATTRIBUTE_NAMES: [(&str, u8); 5] =
    [("required", 0), ("grow-fs", 59), ("read-only", 60), ("hidden", 62), ("no-automount", 63)];

impl TryFrom<String> for GptAttribute {
    type Error = String;

    fn try_from(word: String) -> Result<Self, String> {
        let named = ATTRIBUTE_NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(&word));
        match named.map(|(_, bit)| *bit).or(word.parse().ok()) {
            Some(bit @ ..64) => Ok(GptAttribute(bit)),
            _ => {
                let names = text::list(ATTRIBUTE_NAMES.map(|(name, _)| name));
                Err(format!("`{word}` is not a GPT attribute; write a bit from 0 to 63, or one of {names}"))
            }
        }
    }
}
