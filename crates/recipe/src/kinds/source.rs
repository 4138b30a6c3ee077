//! `kind: source`: a place that has files, what to take from them, and other places that have the same.

use super::exactly_one;
use crate::{At, Secret, ShortOr, Text};
use boardrig_core::{Digest, Error};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use std::collections::BTreeSet;
use url::Url;

/// The endings that `decompress` removes.
const COMPRESSED: [&str; 4] = [".gz", ".xz", ".zst", ".bz2"];

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Source {
    /// Addresses of the same bytes: of one file, or of the folder that holds `files`.
    pub url: Vec<Text>,
    /// A repository on the hub, which holds `files`.
    pub huggingface: Option<Text>,
    /// Addresses or paths of the same repository.
    pub git: Vec<Text>,
    pub debian: Option<Debian>,
    pub pypi: Option<Pypi>,
    pub supplied: Option<Supplied>,
    pub files: Vec<Text>,
    /// The output's name, where the address does not end in it.
    pub filename: Option<Text>,
    pub revision: Option<Text>,
    pub submodules: bool,
    pub token: Option<Secret>,
    /// Makes the token a password.
    pub user: Option<Text>,
    /// Of the one file that the place gives, before anything is taken from it.
    pub sha256: Option<At<Digest>>,
    pub unpack: bool,
    pub take: Vec<At<Glob>>,
    pub decompress: bool,
    /// Further places, each of which must give the same outputs.
    pub also: Vec<At<Source>>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "ShortOr<Vec<Text>, Packages>")]
pub struct Debian(pub Packages);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Packages {
    /// Each is `NAME`, `NAME=VERSION` or `NAME/SUITE`.
    pub packages: Vec<Text>,
    pub arch: Option<Text>,
    pub dependencies: bool,
    /// Adds the packages that every other one may assume.
    pub essential: bool,
    /// Lines of a `sources.list`, in place of the machine's.
    pub repositories: Vec<Text>,
    pub keyring: Option<Text>,
}

impl From<ShortOr<Vec<Text>, Packages>> for Debian {
    fn from(written: ShortOr<Vec<Text>, Packages>) -> Self {
        Debian(match written {
            ShortOr::Short(packages) => Packages { packages, ..Packages::default() },
            ShortOr::Long(packages) => packages,
        })
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "ShortOr<Text, Distribution>")]
pub struct Pypi(pub Distribution);

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Distribution {
    /// `NAME` or `NAME==VERSION`.
    pub package: Text,
    /// `wheel`, `sdist`, or a pattern for the file's name.
    pub file: Option<Glob>,
}

impl From<ShortOr<Text, Distribution>> for Pypi {
    fn from(written: ShortOr<Text, Distribution>) -> Self {
        Pypi(match written {
            ShortOr::Short(package) => Distribution { package, file: None },
            ShortOr::Long(distribution) => distribution,
        })
    }
}

impl Distribution {
    pub fn name_and_version(&self) -> (&str, Option<&str>) {
        match self.package.split_once("==") {
            Some((name, version)) => (name.trim(), Some(version.trim())),
            None => (self.package.trim(), None),
        }
    }
}

/// A file that boardrig may not download.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Supplied {
    pub file: Text,
    /// Where a person gets it.
    pub from: Text,
    pub path: Option<Text>,
}

/// A path in which `*` stands for part of one name, and `**` for any folders.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Glob(pub globset::Glob);

impl TryFrom<String> for Glob {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let path = text.strip_prefix("./").unwrap_or(&text).trim_matches('/');
        let glob = globset::GlobBuilder::new(path).literal_separator(true).build();
        glob.map(Glob).map_err(|error| format!("`{text}` is not a pattern; {}", error.kind()))
    }
}

/// The name that `decompress` gives a file, if it is a compressed one.
pub fn decompressed_name(name: &str) -> Option<&str> {
    let (stem, ending) = name.split_at(name.rfind('.')?);
    let is_known = COMPRESSED.iter().any(|known| known.eq_ignore_ascii_case(ending));
    (is_known && is_inner_path(stem)).then_some(stem)
}

/// The package that `NAME=VERSION` or `NAME/SUITE` asks for.
pub fn debian_name(request: &str) -> &str {
    request.split(['=', '/']).next().unwrap_or(request)
}

fn is_inner_path(path: &str) -> bool {
    path.split('/').all(|part| !matches!(part, "" | "." | "..") && !part.contains(char::is_control))
}

fn is_file_name(name: &str) -> bool {
    is_inner_path(name) && !name.contains('/')
}

fn is_word(text: &str, symbols: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || symbols.contains(c))
}

impl Source {
    /// The places to try, in order.
    pub fn places(&self) -> impl Iterator<Item = &Source> {
        std::iter::once(self).chain(self.also.iter().map(|place| &place.value))
    }

    pub fn opens_archives(&self) -> bool {
        self.unpack || !self.take.is_empty()
    }

    /// The paths of the files that this place gives, where the recipe tells them.
    pub fn originals(&self) -> Option<Vec<String>> {
        if !self.files.is_empty() {
            return Some(self.files.iter().map(|file| file.value.clone()).collect());
        }
        if let Some(name) = self.filename.as_ref().or(self.supplied.as_ref().map(|supplied| &supplied.file)) {
            return Some(vec![name.value.clone()]);
        }
        if let Some(Debian(debian)) = &self.debian {
            let names = debian.packages.iter().map(|request| format!("{}.deb", debian_name(request)));
            return (!debian.dependencies && !debian.essential).then(|| names.collect());
        }
        let url = Url::parse(self.url.first()?).ok()?;
        let name = percent_decode_str(url.path_segments()?.next_back()?).decode_utf8_lossy().into_owned();
        is_file_name(&name).then(|| vec![name])
    }

    /// The names of its top-level outputs, where they are known before fetching.
    pub fn outputs(&self) -> Option<Vec<String>> {
        self.places().find_map(Source::own_outputs)
    }

    fn own_outputs(&self) -> Option<Vec<String>> {
        let paths = if self.take.is_empty() {
            self.originals().filter(|_| !self.unpack)?
        } else {
            let last = self.take.iter().map(|pattern| pattern.0.glob().rsplit('/').next());
            let literal = |name: &&str| !name.contains(['*', '?', '[', ']', '{', '}', '\\']);
            last.map(|name| name.filter(literal).map(str::to_owned)).collect::<Option<_>>()?
        };
        let top = |path: &String| {
            let path = decompressed_name(path).filter(|_| self.decompress).unwrap_or(path);
            path.split('/').next().unwrap_or(path).to_owned()
        };
        Some(paths.iter().map(top).collect::<BTreeSet<_>>().into_iter().collect())
    }

    pub(super) fn check(&self, name: &Text, errors: &mut Vec<Error>) {
        self.check_place(name, errors);
        let outputs = self.outputs();
        for place in &self.also {
            place.check_place(&At { value: name.value.clone(), span: place.span.clone() }, errors);
            if !place.also.is_empty() {
                errors.push(place.error("`also` is nested").help("list every place under the first `also`"));
            }
            if let Some((own, first)) = place.own_outputs().zip(outputs.as_ref()).filter(|(own, first)| own != *first) {
                let error = place.error(format!("this place gives {}, not {}", own.join(", "), first.join(", ")));
                errors.push(error.help("make the outputs the same with `filename`, `take` or `decompress`"));
            }
        }
    }

    fn check_place(&self, name: &Text, errors: &mut Vec<Error>) {
        let (url, hub, git) = (!self.url.is_empty(), self.huggingface.is_some(), !self.git.is_empty());
        let kinds = [
            ("url", url),
            ("huggingface", hub),
            ("git", git),
            ("debian", self.debian.is_some()),
            ("pypi", self.pypi.is_some()),
            ("supplied", self.supplied.is_some()),
        ];
        exactly_one(name, &kinds, errors);
        let mut require = |holds: bool, at: &Text, message: &str, help: &str| {
            errors.extend((!holds).then(|| at.error(message.replace("{}", at)).help(help)));
        };
        let single = self.pypi.is_some() || self.originals().is_some_and(|files| files.len() == 1);
        for (key, given, fits, home) in [
            ("files", !self.files.is_empty(), url || hub, "`url` or `huggingface`"),
            ("filename", self.filename.is_some(), url && self.files.is_empty(), "the `url` of one file"),
            ("revision", self.revision.is_some(), git || hub, "`git` or `huggingface`"),
            ("submodules", self.submodules, git, "`git`"),
            ("token", self.token.is_some(), url || hub || git, "`url`, `huggingface` or `git`"),
            ("user", self.user.is_some(), self.token.is_some(), "`token`"),
            ("sha256", self.sha256.is_some(), single || url && self.files.is_empty(), "a place that gives one file"),
            ("unpack", self.unpack, !git, "archives and packages"),
        ] {
            require(!given || fits, name, &format!("`{key}` has no use in `{{}}`"), &format!("it goes with {home}"));
        }
        for address in self.url.iter().chain(&self.git) {
            let has_password = Url::parse(address).is_ok_and(|url| url.password().is_some());
            let help = "write `user: NAME` and `token: {env: VARIABLE}` instead";
            require(!has_password, address, "a password cannot stand in a recipe", help);
        }
        for address in &self.url {
            let is_known = Url::parse(address).is_ok_and(|url| matches!(url.scheme(), "http" | "https" | "file"));
            require(is_known, address, "`{}` is not an address", "start it with `https://`, `http://` or `file://`");
        }
        if let Some(first) = self.url.first().filter(|first| Url::parse(first).is_ok()) {
            let help = "name the output with `filename`, or list the folder's `files`";
            require(self.originals().is_some(), first, "the address does not end in a file's name", help);
        }
        if let Some(repository) = &self.huggingface {
            let is_name = repository.split('/').all(|part| is_word(part, "._-"));
            require(
                is_name,
                repository,
                "`{}` is not a repository's name",
                "write `OWNER/NAME` or `datasets/OWNER/NAME`",
            );
            require(!self.files.is_empty(), repository, "no file of `{}` is named", "add `files: [model.safetensors]`");
        }
        for file in &self.files {
            require(is_inner_path(file), file, "`{}` is not a path inside a folder", "write it like `onnx/model.onnx`");
        }
        for file in self.filename.iter().chain(self.supplied.iter().map(|supplied| &supplied.file)) {
            require(is_file_name(file), file, "`{}` is not a file's name", "leave out the folders");
        }
        if let Some(revision) = &self.revision {
            let is_name =
                is_inner_path(revision) && !revision.starts_with(['-', '+']) && !revision.contains([':', '*']);
            require(is_name, revision, "`{}` is not a revision", "name a branch, a tag or a commit");
        }
        if let Some(Debian(debian)) = &self.debian {
            require(debian.essential || !debian.packages.is_empty(), name, "`{}` names no package", "add `packages`");
            for request in &debian.packages {
                let package = debian_name(request);
                let is_name = is_word(package, "+.-") && !package.ends_with('-') && is_word(request, "+.-=/:~");
                let help = "write `NAME`, `NAME=VERSION` or `NAME/SUITE`, and choose the architecture with `arch`";
                require(is_name, request, "`{}` is not a Debian package", help);
            }
            if let Some(arch) = &debian.arch {
                require(is_word(arch, "-"), arch, "`{}` is not an architecture", "use Debian's name, such as `armhf`");
            }
        }
        if let Some(Pypi(pypi)) = &self.pypi {
            let (package, version) = pypi.name_and_version();
            let is_exact = is_word(package, "._-") && version.is_none_or(|version| is_word(version, ".+!_-"));
            require(is_exact, &pypi.package, "`{}` is not one package", "write `NAME` or `NAME==VERSION`");
        }
        let paths = self.supplied.iter().filter_map(|supplied| supplied.path.as_ref());
        let paths = paths.chain(self.debian.iter().filter_map(|debian| debian.0.keyring.as_ref()));
        errors.extend(paths.filter(|path| !path.is_path()).filter_map(|path| path.path().err()));
    }
}
