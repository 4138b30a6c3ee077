//! `kind: source`: a place that has files, what to take from them, and other places that have the same.
//!
//! Besides the checks, this works out a source's output names where the recipe alone tells them, so that a reference to
//! one of them can be checked before anything is fetched.

use super::{exactly_one, is_word};
use crate::{At, Secret, ShortOr, Text};
use boardrig_core::{Digest, Error};
use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::Deserialize;
use std::collections::BTreeSet;
use url::Url;

/// The endings that `decompress` removes.
const COMPRESSED: [&str; 4] = [".gz", ".xz", ".zst", ".bz2"];

/// Files from outside the project, which the lock pins. A source has exactly one of `url`, `huggingface`, `git`,
/// `debian`, `pypi` and `supplied`. Its values are not templates.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Source {
    /// The `http`, `https` or `file` URL of one file, or of the folder that holds `files`. A list gives mirrors, which
    /// are tried in order.
    pub url: Vec<Text>,
    /// A Hugging Face repository that holds `files`: `OWNER/NAME` or `datasets/OWNER/NAME`.
    pub huggingface: Option<Text>,
    /// A git repository: a URL or a path, or a list of mirrors. The outputs are the files of one commit, without
    /// `.git`.
    pub git: Vec<Text>,
    /// Debian packages, which this machine's apt fetches. Each becomes the output `PACKAGE.deb`.
    pub debian: Option<Debian>,
    /// A wheel or an sdist from pip's index: `NAME` for the latest final release, or `NAME==VERSION`. It is downloaded,
    /// not installed.
    pub pypi: Option<Pypi>,
    /// A file that you supply, because boardrig may not download it.
    pub supplied: Option<Supplied>,
    /// The files to fetch from the `url` folder or the `huggingface` repository.
    pub files: Vec<Text>,
    /// The output's name, where the address does not end in it.
    pub filename: Option<Text>,
    /// A branch, a tag or a commit. By default the remote's HEAD for `git`, and `main` for `huggingface`.
    pub revision: Option<Text>,
    /// Takes the head of the git branch on every run, and stores the commit with the results and not in the lock.
    pub follow: bool,
    /// Also fetches the git repository's submodules.
    pub submodules: bool,
    /// The access token, as `{env: NAME}` or `{file: PATH}`. It is sent as a bearer token unless `user` is set. With a
    /// token, git does not follow redirects.
    pub token: Option<Secret>,
    /// A login name, which makes `token` its password.
    pub user: Option<Text>,
    /// The expected SHA-256 of a single downloaded file, before any unpacking. With it, the first download is checked
    /// too.
    #[schemars(with = "Option<String>")]
    pub sha256: Option<At<Digest>>,
    /// Replaces tar, zip, wheel and `.deb` files by their content. Several archives are merged.
    pub unpack: bool,
    /// Unpacks, and makes each file or folder that matches one of these patterns a top-level output. It also selects
    /// from a git tree. `*` stays within one name and `**` crosses folders, so `*/*` drops an archive's top folder.
    pub take: Vec<At<Glob>>,
    /// Replaces each `.gz`, `.xz`, `.zst` and `.bz2` file by its content.
    pub decompress: bool,
    /// Fallback sources, tried in order. Each must give the same outputs, but may package them differently.
    pub also: Vec<At<Source>>,
}

/// A source's `debian`: a list of packages, or a map with more settings.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(from = "ShortOr<Vec<Text>, Packages>")]
pub struct Debian(pub Packages);

/// Debian packages, and where they come from.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Packages {
    /// Each is `NAME`, `NAME=VERSION` or `NAME/SUITE`.
    pub packages: Vec<Text>,
    /// Debian's name of the architecture, such as `armhf`. By default the machine's.
    pub arch: Option<Text>,
    /// Adds their Depends and Pre-Depends, resolved as for an empty system.
    pub dependencies: bool,
    /// Adds the packages that Debian marks Essential.
    pub essential: bool,
    /// Lines of a `sources.list`, in place of the machine's.
    pub repositories: Vec<Text>,
    /// The signing keys of `repositories`, as an `.asc` or `.gpg` file.
    pub keyring: Option<Text>,
}

impl From<ShortOr<Vec<Text>, Packages>> for Debian {
    fn from(written: ShortOr<Vec<Text>, Packages>) -> Self {
        Debian(written.into_long(|packages| Packages { packages, ..Packages::default() }))
    }
}

/// A source's `pypi`: a package, or a map that also chooses its file.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(from = "ShortOr<Text, Distribution>")]
pub struct Pypi(pub Distribution);

/// One file of a Python package.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Distribution {
    /// `NAME` or `NAME==VERSION`.
    pub package: Text,
    /// `wheel`, `sdist`, or a pattern for the file's name, such as `*cp311*aarch64.whl`. By default a pure wheel is
    /// preferred, then a platform's wheel, then the sdist.
    pub file: Option<Glob>,
}

impl From<ShortOr<Text, Distribution>> for Pypi {
    fn from(written: ShortOr<Text, Distribution>) -> Self {
        Pypi(written.into_long(|package| Distribution { package, file: None }))
    }
}

impl Distribution {
    /// Takes `NAME==VERSION` apart.
    pub fn name_and_version(&self) -> (&str, Option<&str>) {
        match self.package.split_once("==") {
            Some((name, version)) => (name.trim(), Some(version.trim())),
            None => (self.package.trim(), None),
        }
    }
}

/// A file that boardrig may not download.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Supplied {
    /// The file's name.
    pub file: Text,
    /// Where a person gets the file. It is shown when the file is missing.
    pub from: Text,
    /// Where to look first, before the project's `supplied/` folder and those of `BOARDRIG_SUPPLIED`.
    pub path: Option<Text>,
}

/// A path in which `*` stands for part of one name, and `**` for any folders.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Glob(pub globset::Glob);

impl TryFrom<String> for Glob {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let path = text.strip_prefix("./").unwrap_or(&text).trim_matches('/');
        let glob = globset::GlobBuilder::new(path).literal_separator(true).build();
        glob.map(Glob).map_err(|error| format!("`{text}` is not a pattern; {}", error.kind()))
    }
}

impl Glob {
    /// The last name of the path, unless it holds a wildcard.
    fn literal_name(&self) -> Option<String> {
        let name = self.0.glob().rsplit('/').next()?;
        if name.contains(['*', '?', '[', ']', '{', '}', '\\']) { None } else { Some(name.to_owned()) }
    }
}

/// The name that `decompress` gives a file, if it is a compressed one.
pub fn decompressed_name(name: &str) -> Option<&str> {
    let (stem, ending) = name.split_at(name.rfind('.')?);
    let is_known = COMPRESSED.iter().any(|known| known.eq_ignore_ascii_case(ending));
    if is_known && is_inner_path(stem) { Some(stem) } else { None }
}

/// The package that `NAME=VERSION` or `NAME/SUITE` asks for.
pub fn debian_name(request: &str) -> &str {
    request.split(['=', '/']).next().unwrap_or(request)
}

fn is_commit(revision: &str) -> bool {
    revision.len() >= 40 && revision.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn is_inner_path(path: &str) -> bool {
    path.split('/').all(|part| !matches!(part, "" | "." | "..") && !part.contains(char::is_control))
}

fn is_file_name(name: &str) -> bool {
    is_inner_path(name) && !name.contains('/')
}

impl Source {
    /// The places to try, in order.
    pub fn places(&self) -> impl Iterator<Item = &Source> {
        std::iter::once(self).chain(self.also.iter().map(|place| &place.value))
    }

    /// Whether the outputs are the content of what is fetched.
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
            return if debian.dependencies || debian.essential { None } else { Some(names.collect()) };
        }
        let url = Url::parse(self.url.first()?).ok()?;
        let name = percent_decode_str(url.path_segments()?.next_back()?).decode_utf8_lossy().into_owned();
        if is_file_name(&name) { Some(vec![name]) } else { None }
    }

    /// The names of its top-level outputs, where they are known before fetching.
    pub fn outputs(&self) -> Option<Vec<String>> {
        self.places().find_map(Source::own_outputs)
    }

    fn own_outputs(&self) -> Option<Vec<String>> {
        let paths = if !self.take.is_empty() {
            self.take.iter().map(|pattern| pattern.literal_name()).collect::<Option<_>>()?
        } else if self.unpack {
            return None;
        } else {
            self.originals()?
        };
        let mut outputs = BTreeSet::new();
        for path in &paths {
            let path = if self.decompress { decompressed_name(path).unwrap_or(path) } else { path };
            outputs.insert(path.split('/').next().unwrap_or(path).to_owned());
        }
        Some(outputs.into_iter().collect())
    }

    pub(super) fn check(&self, name: &Text, errors: &mut Vec<Error>) {
        self.check_place(name, errors);
        if let Some(place) = self.also.first()
            && self.places().any(|place| place.follow)
        {
            let error = place.error("`also` must give the same bytes, which a branch that is followed does not keep");
            errors.push(error.help("list the repository's other addresses under `git`"));
        }
        if let Some(revision) = self.revision.as_ref().filter(|revision| self.follow && is_commit(revision)) {
            errors.push(revision.error("a commit has no head to follow").help("name a branch, or remove `follow`"));
        }
        let outputs = self.outputs();
        for place in &self.also {
            place.check_place(&place.with_value(name.value.clone()), errors);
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
        self.check_keys(name, errors);
        self.check_addresses(errors);
        for file in self.files.iter().filter(|file| !is_inner_path(file)) {
            errors.push(file.is_not("a path inside a folder").help("write it like `onnx/model.onnx`"));
        }
        let supplied_file = self.supplied.as_ref().map(|supplied| &supplied.file);
        for file in self.filename.iter().chain(supplied_file).filter(|file| !is_file_name(file)) {
            errors.push(file.is_not("a file's name").help("leave out the folders"));
        }
        if let Some(revision) = &self.revision
            && (!is_inner_path(revision) || revision.starts_with(['-', '+']) || revision.contains([':', '*']))
        {
            errors.push(revision.is_not("a revision").help("name a branch, a tag or a commit"));
        }
        if let Some(Debian(debian)) = &self.debian {
            debian.check(name, errors);
        }
        if let Some(Pypi(pypi)) = &self.pypi {
            let (package, version) = pypi.name_and_version();
            if !is_word(package, "._-") || version.is_some_and(|version| !is_word(version, ".+!_-")) {
                errors.push(pypi.package.is_not("one package").help("write `NAME` or `NAME==VERSION`"));
            }
        }
        let paths = self.supplied.iter().filter_map(|supplied| supplied.path.as_ref());
        let paths = paths.chain(self.debian.iter().filter_map(|debian| debian.0.keyring.as_ref()));
        errors.extend(paths.filter(|path| !path.is_path()).filter_map(|path| path.path().err()));
    }

    /// A place is of one kind, and has only the keys that go with that kind.
    fn check_keys(&self, name: &Text, errors: &mut Vec<Error>) {
        let url = !self.url.is_empty();
        let hub = self.huggingface.is_some();
        let git = !self.git.is_empty();
        let kinds = [
            ("url", url),
            ("huggingface", hub),
            ("git", git),
            ("debian", self.debian.is_some()),
            ("pypi", self.pypi.is_some()),
            ("supplied", self.supplied.is_some()),
        ];
        exactly_one(name, &name.span, &kinds, errors);
        let single = self.pypi.is_some() || self.originals().is_some_and(|files| files.len() == 1);
        for (key, given, fits, partner) in [
            ("files", !self.files.is_empty(), url || hub, "`url` or `huggingface`"),
            ("filename", self.filename.is_some(), url && self.files.is_empty(), "the `url` of one file"),
            ("revision", self.revision.is_some(), git || hub, "`git` or `huggingface`"),
            ("submodules", self.submodules, git, "`git`"),
            ("follow", self.follow, git, "`git`"),
            ("token", self.token.is_some(), url || hub || git, "`url`, `huggingface` or `git`"),
            ("user", self.user.is_some(), self.token.is_some(), "`token`"),
            ("sha256", self.sha256.is_some(), single || url && self.files.is_empty(), "a place that gives one file"),
            ("unpack", self.unpack, !git, "archives and packages"),
        ] {
            if given && !fits {
                let error = name.error(format!("`{key}` has no use in `{}`", name.value));
                errors.push(error.help(format!("it goes with {partner}")));
            }
        }
    }

    fn check_addresses(&self, errors: &mut Vec<Error>) {
        for address in self.url.iter().chain(&self.git) {
            if Url::parse(address).is_ok_and(|url| url.password().is_some()) {
                let error = address.error("a password cannot stand in a recipe");
                errors.push(error.help("write `user: NAME` and `token: {env: VARIABLE}` instead"));
            }
        }
        for address in &self.url {
            if !Url::parse(address).is_ok_and(|url| matches!(url.scheme(), "http" | "https" | "file")) {
                errors.push(address.is_not("an address").help("start it with `https://`, `http://` or `file://`"));
            }
        }
        if let Some(first) = self.url.first().filter(|first| Url::parse(first).is_ok() && self.originals().is_none()) {
            let error = first.error("the address does not end in a file's name");
            errors.push(error.help("name the output with `filename`, or list the folder's `files`"));
        }
        let Some(repository) = &self.huggingface else { return };
        if !repository.split('/').all(|part| is_word(part, "._-")) {
            errors.push(repository.is_not("a repository's name").help("write `OWNER/NAME` or `datasets/OWNER/NAME`"));
        }
        if self.files.is_empty() {
            let error = repository.error(format!("no file of `{}` is named", repository.value));
            errors.push(error.help("add `files: [model.safetensors]`"));
        }
    }
}

impl Packages {
    fn check(&self, name: &Text, errors: &mut Vec<Error>) {
        if !self.essential && self.packages.is_empty() {
            errors.push(name.error(format!("`{}` names no package", name.value)).help("add `packages`"));
        }
        for request in &self.packages {
            let package = debian_name(request);
            if !is_word(package, "+.-") || package.ends_with('-') || !is_word(request, "+.-=/:~") {
                let help = "write `NAME`, `NAME=VERSION` or `NAME/SUITE`, and choose the architecture with `arch`";
                errors.push(request.is_not("a Debian package").help(help));
            }
        }
        if let Some(arch) = self.arch.as_ref().filter(|arch| !is_word(arch, "-")) {
            errors.push(arch.is_not("an architecture").help("use Debian's name, such as `armhf`"));
        }
    }
}
