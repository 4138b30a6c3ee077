//! Logging in: with what the recipe states, or else with the agent and the usual key files. Nothing ever prompts.

use super::route::Hop;
use boardrig_core::{Error, Result, TaskContext};
use boardrig_recipe::{HostKey, Secret};
use ssh2::{ErrorCode, Session};
use std::path::Path;

/// The server said no, to a password or to a key.
const REFUSED: [ErrorCode; 2] = [ErrorCode::Session(-18), ErrorCode::Session(-19)];
/// The connection failed: send, timeout, disconnect, socket timeout, receive.
const BROKEN: [i32; 5] = [-7, -9, -13, -30, -43];

struct Attempts<'a> {
    session: &'a Session,
    hop: &'a Hop,
    passphrase: Option<String>,
    /// What was tried, and how it went.
    notes: Vec<String>,
    broken: Option<ssh2::Error>,
}

/// The value of a secret, if the recipe states it.
pub fn reveal(secret: &Option<Secret>, ctx: &TaskContext) -> Result<Option<String>> {
    secret.as_ref().map(|secret| secret.reveal(&ctx.log)).transpose()
}

/// Tries each way in until one works. A refusal lists all that was tried.
pub fn log_in(session: &Session, hop: &Hop, ctx: &TaskContext) -> Result<()> {
    let key = reveal(&hop.stated.key, ctx)?;
    let password = reveal(&hop.stated.password, ctx)?;
    let passphrase = reveal(&hop.stated.passphrase, ctx)?;
    let mut attempts = Attempts { session, hop, passphrase, notes: Vec::new(), broken: None };
    // Asking is itself a login, on a board whose account has no password.
    let methods = session.auth_methods(&hop.user).map_err(|cause| broken(hop, &cause))?.to_owned();
    if let (Some(key), Some(Secret::File(place) | Secret::Env(place))) = (&key, &hop.stated.key) {
        if !attempts.key(place, key) {
            // It may be locked, or only the public half, and be in the agent.
            let beside = place.path().ok().and_then(|path| public_beside(&path));
            attempts.agent(public(key).or(beside).as_ref().map(std::slice::from_ref));
        }
    } else if password.is_none() {
        let listed: Vec<Vec<u8>> = hop.identities.iter().filter_map(|path| public_beside(path)).collect();
        if let Some(key) = reveal(&hop.spare_key, ctx)? {
            attempts.key("of the board", &key);
        }
        attempts.agent(if hop.identities_only { Some(&listed) } else { None });
        for path in &hop.identities {
            if let Ok(key) = std::fs::read_to_string(path) {
                attempts.key(&path.display().to_string(), &key);
            }
        }
    }
    if let Some(password) = password.as_ref().or(hop.stated.known_password.as_ref()) {
        attempts.password(password, &methods);
    }
    match attempts.broken {
        _ if session.authenticated() => Ok(()),
        Some(cause) if attempts.notes.is_empty() => Err(broken(hop, &cause)),
        _ => {
            let tried =
                if attempts.notes.is_empty() { "there is no key to try".to_owned() } else { attempts.notes.join("; ") };
            let is_old = session.banner().is_some_and(|banner| banner.contains("dropbear_201"));
            let old = if is_old { "; this old dropbear takes RSA keys only with `legacy: true`" } else { "" };
            Err(Error::usage(format!("cannot log in to {} as {}: {tried}", hop.address(), hop.user))
                .help(format!("the server takes {methods}; state `user:` and `key:` or `password:` under `ssh:`{old}")))
        }
    }
}

fn broken(hop: &Hop, cause: &ssh2::Error) -> Error {
    Error::lab(format!("{} stopped answering during the login ({})", hop.address(), cause.message()))
}

/// A private key without what editors and CI variables do to it.
pub fn normalize_key(key: &str) -> String {
    format!("{}\n", key.trim_start_matches('\u{feff}').trim().replace('\r', ""))
}

fn public(line: &str) -> Option<Vec<u8>> {
    let Ok(HostKey::Public { blob, .. }) = HostKey::try_from(line.to_owned()) else { return None };
    Some(blob)
}

/// The public key that a file holds.
pub fn public_in(file: &Path) -> Option<Vec<u8>> {
    public(&std::fs::read_to_string(file).ok()?)
}

fn public_beside(key: &Path) -> Option<Vec<u8>> {
    public_in(&key.with_added_extension("pub")).or_else(|| public_in(key))
}

impl Attempts<'_> {
    fn is_over(&self) -> bool {
        self.session.authenticated() || self.broken.is_some()
    }

    fn note(&mut self, cause: ssh2::Error, note: String) {
        match cause.code() {
            ErrorCode::Session(code) if BROKEN.contains(&code) => self.broken = Some(cause),
            _ => self.notes.push(note),
        }
    }

    /// Returns whether the key could be read.
    fn key(&mut self, name: &str, key: &str) -> bool {
        if self.is_over() {
            return true;
        }
        let key = normalize_key(key);
        let passphrase = self.passphrase.as_deref().unwrap_or_default();
        let Err(cause) = self.session.userauth_pubkey_memory(&self.hop.user, None, &key, Some(passphrase)) else {
            return true;
        };
        let refused = REFUSED.contains(&cause.code());
        let why = match &self.passphrase {
            _ if refused => "was refused",
            _ if public(&key).is_some() => "is a public key, not the private one",
            _ if key.starts_with("PuTTY") => "is in PuTTY's format; export it for OpenSSH",
            _ if !key.contains("PRIVATE KEY") => "is not a private key",
            Some(_) => "cannot be opened with that passphrase",
            None => "cannot be opened; it may need a `passphrase`",
        };
        self.note(cause, format!("the key {name} {why}"));
        refused
    }

    fn agent(&mut self, only: Option<&[Vec<u8>]>) {
        if self.is_over() {
            return;
        }
        let Some(socket) = &self.hop.agent else { return };
        let Ok(mut agent) = self.session.agent() else { return };
        let listed =
            agent.set_identity_path(socket).and_then(|()| agent.connect()).and_then(|()| agent.list_identities());
        let Ok(keys) = listed.and_then(|()| agent.identities()) else {
            return self.notes.push("the agent does not answer".to_owned());
        };
        for key in keys.iter().filter(|key| only.is_none_or(|only| only.iter().any(|blob| blob == key.blob()))) {
            if !self.is_over()
                && let Err(cause) = agent.userauth(&self.hop.user, key)
            {
                self.note(cause, format!("the agent's key {} was refused", key.comment()));
            }
        }
    }

    fn password(&mut self, password: &str, methods: &str) {
        struct Answer<'a>(&'a str);
        impl ssh2::KeyboardInteractivePrompt for Answer<'_> {
            fn prompt(&mut self, _: &str, _: &str, prompts: &[ssh2::Prompt]) -> Vec<String> {
                prompts.iter().map(|prompt| if prompt.echo { String::new() } else { self.0.to_owned() }).collect()
            }
        }
        let result = if self.is_over() {
            Ok(())
        } else if methods.contains("password") {
            self.session.userauth_password(&self.hop.user, password)
        } else if methods.contains("keyboard-interactive") {
            self.session.userauth_keyboard_interactive(&self.hop.user, &mut Answer(password))
        } else {
            return self.notes.push("the server takes no passwords".to_owned());
        };
        if let Err(cause) = result {
            self.note(cause, "the password was refused".to_owned());
        }
    }
}
