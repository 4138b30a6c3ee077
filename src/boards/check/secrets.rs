//! Takes secrets out of what a check prints, so that it can be pasted into a bug report.
//!
//! Those that this machine knows are found by their value. One that only the board knows is found by its shape.

use crate::Context;
use boardrig_core::{Error, Log};
use boardrig_recipe::{Body, PowerRequest, Project, Secret, ShortOr, Ssh, Text};
use regex::Regex;
use serde_json::Value;
use std::sync::LazyLock;

/// The end of the name of a variable, an option or a field that holds a secret.
const NAMED: &str = r"(?:passw(?:or)?d|passphrase|secret|token|credentials?|psk|(?:api|access|private|secret)[-_]?key)";
/// A variable that is only named like a secret may hold `1` or `true`, which must stay readable.
const MIN_GUESSED: usize = 6;
/// The same for a recipe's field that is named like one, which may be a PIN.
const MIN_NAMED: usize = 4;

/// The name of a parameter, or of a field of a request, that holds a secret.
static SECRET_FIELD: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(&format!(r"(?i)(?:{NAMED}|key|(?:^|[-_.])(?:pass|pwd?|auth))\d*$")).expect("a valid pattern")
});

/// A secret stands between the first group of each and the second, if there is one.
static SHAPES: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let value = r#"(?:"[^"]*"|'[^']*'|[^\s"'`{]+)"#;
    let shapes = [
        r"(?s)()-----BEGIN [A-Z ]*PRIVATE KEY.*?(?:-----END [A-Z ]*-----|\z)".to_owned(),
        r"(://[^/\s:@]*:)[^/\s]+(@)".to_owned(),
        r"(?i)(\bBearer +|\bAuthorization: *\w+ +)[\w.~+/=-]{8,}".to_owned(),
        format!(r#"(?i)({NAMED}(?:["']? *= *|["']?: *)|--[\w-]*{NAMED} +){value}"#),
        r"()\b(?:gh[pousr]_|github_pat_|glpat-|hf_|xox[abp]-|AKIA|eyJ)[\w.-]{16,}".to_owned(),
    ];
    shapes.iter().map(|shape| Regex::new(shape).expect("a valid pattern")).collect()
});

pub struct Secrets {
    /// It masks them, also in what a check reads before cutting it short.
    pub log: Log,
}

/// Where a field stands. In a request to a power switch, a secret may have any name.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    Params,
    Request,
}

impl Secrets {
    /// The variables that are named like a secret.
    pub fn of_environment() -> Secrets {
        let log = Log::default();
        let named = Regex::new(&format!("(?i)(?:{NAMED}|_key|_pass)$")).expect("a valid pattern");
        for (name, value) in std::env::vars_os() {
            if named.is_match(&name.to_string_lossy()) && value.len() >= MIN_GUESSED {
                log.hide(&value.to_string_lossy());
            }
        }
        Secrets { log }
    }

    /// Every secret that the project's recipes name, as far as it can be read here.
    pub fn add_project(&mut self, project: &Project) {
        let mut all: Vec<&Secret> = Vec::new();
        for body in project.own_recipes().filter_map(|recipe| recipe.body.as_ref()) {
            match body {
                Body::Step(step) => all.extend(step.secrets.0.values()),
                Body::Image(image) => all.extend(image.secrets.0.values()),
                Body::Benchmark(benchmark) => all.extend(benchmark.secrets.0.values()),
                Body::BoardType(board_type) => {
                    for (name, value) in &board_type.params {
                        self.add_fields(name, &serde_json::to_value(value).unwrap_or_default(), Source::Params);
                    }
                }
                Body::Board(board) => {
                    for http in board.power.iter().flat_map(|power| &power.http) {
                        self.add_request(&http.on);
                        self.add_request(&http.off);
                    }
                    let logins = board.ssh.iter().chain(board.labgrid.iter().flat_map(|labgrid| &labgrid.ssh));
                    all.extend(logins.flat_map(of_login));
                    if let Some(ShortOr::Long(sudo)) = &board.sudo {
                        all.push(&sudo.password);
                    }
                    for header in
                        board.power.iter().flat_map(|power| &power.http).flat_map(|http| http.headers.values())
                    {
                        if let ShortOr::Long(secret) = header {
                            all.push(secret);
                        }
                    }
                }
                _ => {}
            }
        }
        for secret in all {
            let _ = secret.reveal(&self.log);
        }
    }

    fn add_request(&self, request: &ShortOr<Text, PowerRequest>) {
        let (url, body) = match request {
            ShortOr::Short(url) => (url, None),
            ShortOr::Long(request) => (&request.url, request.body.as_deref()),
        };
        if let Ok(url) = url::Url::parse(url) {
            self.add_form(url.query().unwrap_or_default());
            let password = percent_encoding::percent_decode_str(url.password().unwrap_or_default());
            self.add_field("password", &password.decode_utf8_lossy(), Source::Request);
        }
        let Some(body) = body else { return };
        self.add_field("body", body, Source::Request);
        match serde_json::from_str(body) {
            Ok(fields) => self.add_fields("body", &fields, Source::Request),
            Err(_) => self.add_form(body),
        }
    }

    /// The values of `a=1&b=2`, as they are written and as they are meant.
    fn add_form(&self, form: &str) {
        for pair in form.split('&') {
            let (name, written) = pair.split_once('=').unwrap_or(("", pair));
            self.add_field(name, written, Source::Request);
            for (_, meant) in url::form_urlencoded::parse(pair.as_bytes()) {
                self.add_field(name, &meant, Source::Request);
            }
        }
    }

    fn add_fields(&self, name: &str, value: &Value, source: Source) {
        match value {
            Value::String(text) => self.add_field(name, text, source),
            Value::Number(number) => self.add_field(name, &number.to_string(), source),
            Value::Array(items) => items.iter().for_each(|item| self.add_fields(name, item, source)),
            Value::Object(fields) => {
                for (inner, value) in fields {
                    self.add_fields(if SECRET_FIELD.is_match(name) { name } else { inner }, value, source);
                }
            }
            Value::Bool(_) | Value::Null => {}
        }
    }

    fn add_field(&self, name: &str, value: &str, source: Source) {
        let is_secret = if SECRET_FIELD.is_match(name) {
            value.len() >= MIN_NAMED
        } else {
            source == Source::Request && value.len() >= MIN_GUESSED
        };
        if is_secret {
            self.log.hide(value);
        }
    }

    pub fn remove(&self, text: &str) -> String {
        let mut text = self.log.mask(text);
        for shape in SHAPES.iter() {
            text = shape.replace_all(&text, "${1}***${2}").into_owned();
        }
        text
    }

    /// For an error that ends the command. Its JSON would quote the recipe's line, where a password may stand by mistake.
    pub fn remove_from_error(&self, mut error: Error, context: &Context) -> Error {
        error.message = self.remove(&error.message);
        if context.json
            && let Some(span) = error.span.take()
        {
            return error.during(span);
        }
        error
    }
}

fn of_login(ssh: &Ssh) -> Vec<&Secret> {
    let mut secrets = Vec::from_iter([&ssh.key, &ssh.passphrase, &ssh.password].into_iter().flatten());
    if let Some(ShortOr::Long(jump)) = &ssh.jump {
        secrets.extend(of_login(jump));
    }
    secrets
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_that_only_the_board_knows_is_found_by_its_shape() {
        let secrets = Secrets { log: Log::default() };
        for (printed, shown) in [
            ("WIFI_PSK=\"two words\" v1.2", "WIFI_PSK=*** v1.2"),
            (r#"{"api_key": "abc", "n": 1}"#, r#"{"api_key": ***, "n": 1}"#),
            ("PASSWORD:colon123 v1", "PASSWORD:*** v1"),
            ("login --password hunter2 now", "login --password *** now"),
            ("from https://me:p@ss@example.com/x", "from https://me:***@example.com/x"),
            ("Authorization: Bearer abcdef123456", "Authorization: Bearer ***"),
            ("key -----BEGIN OPENSSH PRIVATE KEY----- b3Blbn cut", "key ***"),
            ("used hf_0123456789abcdefghij.", "used ***"),
        ] {
            assert_eq!(secrets.remove(printed), shown);
        }
        for harmless in
            ["give it as `sudo: {password: {env: NAME}}`", "sudo: a password is required", "128 tokens: 3 ms"]
        {
            assert_eq!(secrets.remove(harmless), harmless);
        }
    }
}
