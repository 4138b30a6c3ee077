//! The files that run a pipeline every night, for `init`. `docs/nightly.md` explains them.

/// A CI service that `init --ci` has a file for.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Provider {
    Github,
    Gitlab,
}

/// The file's path in the project, and its text.
pub fn file(provider: Provider) -> (&'static str, &'static str) {
    match provider {
        Provider::Github => (".github/workflows/nightly.yml", include_str!("github.yml")),
        Provider::Gitlab => (".gitlab-ci.yml", include_str!("gitlab.yml")),
    }
}
