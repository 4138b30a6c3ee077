//! The files that run a pipeline every night, for `init`. `docs/nightly.md` explains them.

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Provider {
    Github,
    Gitlab,
}

/// Each file's path in the project, and its text. A recipe's name needs no quoting in a shell.
pub fn files(provider: Provider, pipeline: &str) -> Vec<(&'static str, String)> {
    let (path, text) = match provider {
        Provider::Github => (".github/workflows/nightly.yml", include_str!("github.yml")),
        Provider::Gitlab => (".gitlab-ci.yml", include_str!("gitlab.yml")),
    };
    vec![(path, text.replace("@PIPELINE@", pipeline))]
}
