//! Where two builds of the same task differ, so that `verify` can name the file and the byte.

use boardrig_store::{Entry, Files, Item};
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader};

pub(super) fn first_difference(first: &Files, second: &Files) -> Option<String> {
    let paths: BTreeSet<&String> = first.0.keys().chain(second.0.keys()).collect();
    let mut differences = Vec::from_iter(paths.into_iter().filter(|path| entry(first, path) != entry(second, path)));
    // The files beside an image differ only because it does.
    differences.sort_by_key(|path| !path.ends_with(".img"));
    let mut differences = differences.into_iter();
    let path = differences.next()?;
    let mut how = "is in only one of the two builds".to_owned();
    if let (Some(a), Some(b)) = (first.0.get(path), second.0.get(path)) {
        how = describe(a, b);
        if path.ends_with(".img")
            && let Ok(found) = boardrig_image::compare(&a.from, &b.from, &Default::default())
        {
            how = format!("{how}: {}", boardrig_core::text::list(found.to_string().lines()));
        }
    }
    Some(match differences.count() {
        0 => format!("{path} {how}"),
        more => format!("{path} {how} (and {} more)", boardrig_core::text::count(more, "file")),
    })
}

fn entry<'a>(files: &'a Files, path: &str) -> Option<&'a Entry> {
    files.0.get(path).map(|item| &item.entry)
}

fn describe(a: &Item, b: &Item) -> String {
    match (&a.entry, &b.entry) {
        (Entry::File { sha256: x, .. }, Entry::File { sha256: y, .. }) if x == y => {
            "differs in its executable bit".to_owned()
        }
        (Entry::File { .. }, Entry::File { .. }) => {
            offset(a, b).map_or("differs".to_owned(), |at| format!("differs from byte {at}"))
        }
        (Entry::Link { target: x }, Entry::Link { target: y }) => {
            format!("links to {x} in one build and to {y} in the other")
        }
        _ => "differs in its file type".to_owned(),
    }
}

fn offset(a: &Item, b: &Item) -> std::io::Result<u64> {
    let mut a = BufReader::new(File::open(&a.from)?);
    let mut b = BufReader::new(File::open(&b.from)?);
    let mut offset = 0;
    loop {
        let same = a.fill_buf()?.iter().zip(b.fill_buf()?).take_while(|(a, b)| a == b).count();
        if same == 0 {
            return Ok(offset);
        }
        offset += same as u64;
        a.consume(same);
        b.consume(same);
    }
}
