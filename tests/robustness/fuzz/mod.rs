//! Sound input is damaged in seeded ways. A parser may refuse it, but not panic, hang or ask for much memory.
//!
//! `BOARDRIG_FUZZ=50` makes fifty times as many rounds. A failure names its round, which is also its seed.

mod binary;
mod read_only;
mod recipes;
mod stored;
mod tools;

use boardrig_core::{SourceFile, Span};
use boardrig_recipe::Text;
use fastrand::Rng;
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{LazyLock, mpsc};
use std::time::Duration;

const LARGEST_ALLOCATION: usize = 64 << 20;

thread_local! {
    static LARGEST: Cell<usize> = const { Cell::new(0) };
}

struct Watched;

#[global_allocator]
static ALLOCATOR: Watched = Watched;

// SAFETY: every call is passed on to the system's allocator.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST.set(LARGEST.get().max(layout.size()));
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Calls `attempt`, which says whether its input was accepted. Some must be and some not, or the damage misses its aim.
fn fuzz(rounds: u64, mut attempt: impl FnMut(&mut Rng) -> bool) {
    let rounds = rounds * std::env::var("BOARDRIG_FUZZ").map_or(1, |factor| factor.parse().expect("a whole number"));
    let (starting, started) = mpsc::channel();
    std::thread::spawn(move || {
        let mut last = Ok(0);
        while let Ok(round) = last {
            last = started.recv_timeout(Duration::from_secs(300));
            if last == Err(mpsc::RecvTimeoutError::Timeout) {
                eprintln!("round {round} hangs");
                std::process::abort();
            }
        }
    });
    let (mut accepted, mut failed) = (0, Vec::new());
    for round in 0..rounds {
        starting.send(round).unwrap();
        LARGEST.set(0);
        match catch_unwind(AssertUnwindSafe(|| attempt(&mut Rng::with_seed(round)))) {
            Err(_) => failed.push(format!("round {round} panicked")),
            _ if LARGEST.get() > LARGEST_ALLOCATION => {
                failed.push(format!("round {round} took {} bytes", LARGEST.get()))
            }
            Ok(is_accepted) => accepted += u64::from(is_accepted),
        }
        if failed.len() == 10 {
            break;
        }
    }
    assert!(failed.is_empty(), "{failed:#?}");
    println!("{accepted} of {rounds} were accepted");
    assert!(0 < accepted && accepted < rounds);
}

const SYMBOLS: &[&str] = &[
    "{", "}", "[", "]", "(", ")", ":", ": ", ",", ";", ".", "/", "..", "\n", "\r", "\t", " ", "'", "\"", "\\", "{{",
    "}}", "{%", "*", "&", "!", "é", "模", "\0", "\u{feff}", "\u{1b}[", "-", "- ", "?", "|", "%", "%4", "=", "<", "#",
    "~", "---\n", "null", "[]", "{}", "<<",
];
const NUMBERS: &[&str] = &[
    "0",
    "1",
    "-1",
    "0.0",
    "255",
    "65536",
    "4294967295",
    "4294967296",
    "9223372036854775807",
    "18446744073709551615",
    "1e308",
    "-1e308",
    "5e-324",
    "1e999",
    "NaN",
    "0x",
    "1,5",
];

/// The text with a few changes. Most swap a number or a word, which keeps the syntax and so reaches what lies behind it.
fn mangled(sound: &str, random: &mut Rng) -> String {
    static NUMBER: LazyLock<regex::Regex> = LazyLock::new(|| regex::Regex::new(r"(?-u)\b[0-9]+(\.[0-9]+)?").unwrap());
    static WORD: LazyLock<regex::Regex> = LazyLock::new(|| regex::Regex::new(r"[A-Za-z_][A-Za-z0-9_-]*").unwrap());
    static LINE: LazyLock<regex::Regex> = LazyLock::new(|| regex::Regex::new(r"(?m)^.*\n").unwrap());
    let mut text = sound.to_owned();
    for _ in 0..random.usize(1..4) {
        let any = |pattern: &regex::Regex, random: &mut Rng| {
            let all: Vec<_> = pattern.find_iter(&text).map(|found| found.range()).collect();
            random.choice(all).unwrap_or(0..0)
        };
        let start = text.floor_char_boundary(random.usize(..=text.len()));
        let (place, new) = match random.u8(..10) {
            0..3 => (any(&NUMBER, random), (*random.choice(NUMBERS).unwrap()).to_owned()),
            3..5 => (any(&WORD, random), text[any(&WORD, random)].to_owned()),
            5 => (any(&LINE, random), text[any(&LINE, random)].repeat(random.usize(..3))),
            6 => (any(&WORD, random), (*random.choice(SYMBOLS).unwrap()).to_owned()),
            7 if random.u8(..4) == 0 => (start..text.len(), String::new()),
            _ => (
                start..text.floor_char_boundary(start + random.usize(..4)),
                (*random.choice(SYMBOLS).unwrap()).to_owned(),
            ),
        };
        text.replace_range(place, &new);
    }
    text
}

/// Bytes to write over a field of a binary format.
fn scar(random: &mut Rng) -> Vec<u8> {
    let width = *random.choice(&[1, 1, 2, 4, 8]).unwrap();
    match random.u8(..5) {
        0 => vec![0; width],
        1 => vec![0xFF; width],
        2 => vec![1 << random.u8(..8)],
        3 => vec![random.u8(..16)],
        _ => (0..width).map(|_| random.u8(..)).collect(),
    }
}

fn scarred(sound: &[u8], random: &mut Rng) -> Vec<u8> {
    let mut bytes = sound.to_vec();
    for _ in 0..random.usize(1..4) {
        let at = random.usize(..bytes.len());
        bytes[at..].iter_mut().zip(scar(random)).for_each(|(byte, new)| *byte = new);
    }
    if random.u8(..10) == 0 {
        bytes.truncate(random.usize(..bytes.len()));
    }
    bytes
}

/// Text as if from a recipe.
fn written(value: &str) -> Text {
    let file = SourceFile {
        name: "fuzz".into(),
        dir: Default::default(),
        catalog: false,
        text: value.into(),
        ..SourceFile::default()
    };
    Text { value: value.into(), span: Span { file: file.keep(), range: 0..value.len() } }
}
