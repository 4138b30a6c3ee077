//! The files that run a pipeline every night and on each pull request, for `init`. `docs/baselines.md` explains them.

/// A CI service that `init --ci` has files for.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Provider {
    Github,
    Gitlab,
}

/// Each file's path in the project, and its text.
pub fn files(provider: Provider) -> Vec<(&'static str, &'static str)> {
    match provider {
        Provider::Github => vec![
            (".github/workflows/nightly.yml", include_str!("github.yml")),
            (".github/workflows/pull-request.yml", include_str!("github-pull-request.yml")),
        ],
        Provider::Gitlab => vec![(".gitlab-ci.yml", include_str!("gitlab.yml"))],
    }
}
