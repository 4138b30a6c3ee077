//! Follows a page of `docs/guides/` as its reader would.
//!
//! A fenced block that starts with the comment `# FILE:` is saved as that file. Any other `sh` block is run, and must
//! exit 0, or with the `N` of a closing `# exits N`. Blocks in other languages are what the reader sees, and are skipped.
#![allow(dead_code, reason = "each test program uses a part of this")]

use crate::support::{Outcome, Rig};
use regex::Regex;

pub struct Guide {
    text: String,
}

impl Guide {
    pub fn open(name: &str) -> Guide {
        let path = format!("{}/docs/guides/{name}.md", env!("CARGO_MANIFEST_DIR"));
        Guide { text: std::fs::read_to_string(path).unwrap() }
    }

    /// Puts the test's own host, port or file in place of the guide's example.
    #[track_caller]
    pub fn with(self, example: &str, actual: &str) -> Guide {
        assert!(self.text.contains(example), "the guide no longer has `{example}`");
        Guide { text: self.text.replace(example, actual) }
    }

    /// Does what the section `## heading` says, without root, and returns all that its commands printed.
    #[track_caller]
    pub fn follow(&self, rig: &Rig, heading: &str) -> Outcome {
        let (_, rest) = self.text.split_once(&format!("\n## {heading}\n")).expect(heading);
        let section = rest.split("\n## ").next().unwrap();
        let block = Regex::new(r"(?ms)^```(\w*)\n(.*?)^```$").unwrap();
        let (file, exits) = (Regex::new(r"\A(?:#|//) (\S+):\n").unwrap(), Regex::new(r"# exits (\d+)\n\z").unwrap());
        let mut all = Outcome { code: Some(0), stdout: String::new(), stderr: String::new() };
        let mut steps = 0;
        for (_, [language, body]) in block.captures_iter(section).map(|found| found.extract()) {
            if let Some(found) = file.captures(body) {
                rig.write(&found[1], &body[found[0].len()..]);
                steps += 1;
            } else if language == "sh" {
                let code = exits.captures(body).map_or(0, |found| found[1].parse().unwrap());
                let outcome = rig.without_root(body).wait().exits(code);
                all.stdout += &outcome.stdout;
                all.stderr += &outcome.stderr;
                steps += 1;
            }
        }
        assert!(steps > 0, "`{heading}` has no file to save and no command to run");
        all
    }
}
