//! Logging in: with what the recipe states, or else with the agent and the usual key files. Nothing ever prompts.
//!
//! `offers` has the order of the keys. This file makes the tries, and says what became of each.

use super::agent::{self, AgentKey};
use super::certificate::Certificate;
use super::key_file::{KeyFile, certificate_in};
use super::offers::{self, Offer, Signer};
use super::route::Hop;
use super::{TIMEOUT, too_many_tries};
use boardrig_core::{Error, Result, TaskContext};
use boardrig_recipe::Secret;
use ssh2::{ErrorCode, Session};

/// The server said no, to a password or to a public key.
const REFUSED: ErrorCode = ErrorCode::Session(-18);
/// libssh2 says this of a key that could not sign, of a signature that was refused, and of a lost connection.
const UNVERIFIED: ErrorCode = ErrorCode::Session(-19);
const PASSWORD_EXPIRED: ErrorCode = ErrorCode::Session(-15);
/// The server announced that it hangs up.
const DISCONNECTED: ErrorCode = ErrorCode::Session(-13);
/// The connection failed: send, timeout, disconnect, socket timeout, receive.
const BROKEN: [i32; 5] = [-7, -9, -13, -30, -43];

struct Attempts<'a> {
    session: &'a Session,
    hop: &'a Hop,
    passphrase: Option<String>,
    /// The ways of logging in that the server takes, with commas.
    methods: String,
    /// What was tried, and how it went.
    notes: Vec<String>,
    /// The keys and certificates that the server has refused, so that none costs a second try.
    refused: Vec<Vec<u8>>,
    /// How often the server has said no.
    refusals: usize,
    has_expired_password: bool,
    broken: Option<ssh2::Error>,
}

/// The value of a secret, if the recipe states it.
pub fn reveal(secret: &Option<Secret>, ctx: &TaskContext) -> Result<Option<String>> {
    secret.as_ref().map(|secret| secret.reveal(&ctx.log)).transpose()
}

/// Tries each way in until one works. A refusal lists all that was tried.
pub fn log_in(session: &Session, hop: &Hop, ctx: &TaskContext) -> Result<()> {
    let key = KeyFile::stated(&hop.stated, ctx)?;
    let password = reveal(&hop.stated.password, ctx)?;
    let certificates: Vec<Certificate> = hop.certificates.iter().filter_map(|path| certificate_in(path)).collect();
    let mut attempts = Attempts {
        session,
        hop,
        passphrase: reveal(&hop.stated.passphrase, ctx)?,
        // Asking is itself a login, on a board whose account has no password.
        methods: session.auth_methods(&hop.user).map_err(|cause| broken(hop, &cause))?.to_owned(),
        notes: Vec::new(),
        refused: Vec::new(),
        refusals: 0,
        has_expired_password: false,
        broken: None,
    };
    if let Some(key) = &key {
        attempts.offer_all(offers::of_stated_key(key, &certificates));
        let agent = attempts.agent_keys();
        attempts.offer_all(offers::of_stated_key_in_agent(key, &certificates, &agent));
    } else if password.is_none() {
        if let Some(board) = &hop.on_behalf_of
            && let Some(key) = KeyFile::stated(board, ctx)?
        {
            attempts.offer_all(offers::of_stated_key(&key, &certificates));
        }
        let files: Vec<KeyFile> = hop.identities.iter().filter_map(|path| KeyFile::configured(path)).collect();
        let agent = attempts.agent_keys();
        attempts.offer_all(offers::of_configuration(&files, &certificates, &agent, hop.identities_only));
    }
    if let Some(password) = password.as_ref().or(hop.stated.known_password.as_ref()) {
        attempts.password(password);
    }
    if session.authenticated() { Ok(()) } else { Err(attempts.failure()) }
}

fn broken(hop: &Hop, cause: &ssh2::Error) -> Error {
    Error::lab(format!("{} stopped answering during the login ({})", hop.address(), cause.message()))
}

fn is_broken(cause: &ssh2::Error) -> bool {
    matches!(cause.code(), ErrorCode::Session(code) if BROKEN.contains(&code))
}

impl Attempts<'_> {
    fn is_over(&self) -> bool {
        self.session.authenticated() || self.broken.is_some()
    }

    fn agent_keys(&mut self) -> Vec<AgentKey> {
        let Some(socket) = &self.hop.agent else { return Vec::new() };
        if self.is_over() {
            return Vec::new();
        }
        agent::list(self.session, socket).unwrap_or_else(|_| {
            self.notes.push("the agent does not answer".to_owned());
            Vec::new()
        })
    }

    fn offer_all(&mut self, offers: Vec<Offer>) {
        for offer in offers {
            let was_refused = self.refused.iter().any(|refused| offer.blob() == Some(refused));
            if !self.is_over()
                && !was_refused
                && let Err(cause) = self.offer(&offer)
            {
                self.note_failed_offer(&offer, cause);
            }
        }
    }

    fn offer(&self, offer: &Offer) -> Result<(), ssh2::Error> {
        let user = &self.hop.user;
        match offer.signer {
            Signer::Agent(key) => key.log_in(self.session, user, offer.blob().unwrap_or(&key.blob)),
            Signer::File(key) => {
                let certificate = offer.certificate.map(Certificate::line);
                let passphrase = self.passphrase.as_deref().unwrap_or_default();
                self.session.userauth_pubkey_memory(user, certificate.as_deref(), &key.text, Some(passphrase))
            }
        }
    }

    fn note_failed_offer(&mut self, offer: &Offer, cause: ssh2::Error) {
        let code = cause.code();
        if is_broken(&cause) {
            self.broken = Some(cause);
        } else if code == UNVERIFIED {
            // Only another request tells whether the server is still there.
            match self.session.auth_methods(&self.hop.user) {
                Ok(methods) => self.methods = methods.to_owned(),
                Err(cause) => self.broken = Some(cause),
            }
        } else if code == REFUSED {
            self.refusals += 1;
            self.refused.extend(offer.blob().map(<[u8]>::to_vec));
        }
        // A server hangs up in place of its last refusal.
        let is_refused = code == REFUSED || self.broken.is_some();
        let why = match (offer.certificate, offer.signer) {
            (Some(certificate), _) if is_refused => certificate.why_refused(&self.hop.user),
            (None, _) if is_refused => "was refused".to_owned(),
            (Some(_), Signer::File(_)) => "got no valid signature from its key".to_owned(),
            (_, Signer::Agent(_)) => "got no valid signature from the agent".to_owned(),
            (None, Signer::File(_)) if code == UNVERIFIED => "was refused".to_owned(),
            (None, Signer::File(key)) => key.why_unusable(self.passphrase.is_some()).to_owned(),
        };
        self.notes.push(format!("{} {why}", offer.name()));
    }

    fn password(&mut self, password: &str) {
        if self.is_over() {
            return;
        }
        let mut answers = Answers { password, is_change_asked: false };
        let result = if self.methods.contains("password") {
            self.session.userauth_password(&self.hop.user, password)
        } else if self.methods.contains("keyboard-interactive") {
            self.session.userauth_keyboard_interactive(&self.hop.user, &mut answers)
        } else {
            return self.notes.push("the server takes no passwords".to_owned());
        };
        let Err(cause) = result else { return };
        self.has_expired_password = answers.is_change_asked || cause.code() == PASSWORD_EXPIRED;
        self.notes.push("the password was refused".to_owned());
        if is_broken(&cause) {
            self.broken = Some(cause);
        }
    }

    /// Why there was no login.
    fn failure(&self) -> Error {
        let hop = self.hop;
        let start = format!("cannot log in to {} as {}", hop.address(), hop.user);
        let tried = if self.notes.is_empty() { "there is no key to try".to_owned() } else { self.notes.join("; ") };
        if self.has_expired_password {
            return Error::usage(format!("{start}: the account's password has expired"))
                .help("log in once with `ssh`, and choose a new password");
        }
        if let Some(cause) = &self.broken {
            // OpenSSH announces that it has had enough, and other servers only close the connection.
            let has_had_enough = cause.code() == DISCONNECTED || self.refusals > 0 && cause.code() != TIMEOUT;
            return if has_had_enough { too_many_tries(hop, &format!(" ({tried})")) } else { broken(hop, cause) };
        }
        let is_old = self.session.banner().is_some_and(|banner| banner.contains("dropbear_201"));
        let old = if is_old { "; this old dropbear takes RSA keys only with `legacy: true`" } else { "" };
        let methods = &self.methods;
        Error::usage(format!("{start}: {tried}"))
            .help(format!("the server takes {methods}; state `user:` and `key:` or `password:` under `ssh:`{old}"))
    }
}

/// Answers a server that asks for the password through PAM.
struct Answers<'a> {
    password: &'a str,
    /// Whether it went on to ask for a new password, which it does not get.
    is_change_asked: bool,
}

impl ssh2::KeyboardInteractivePrompt for Answers<'_> {
    fn prompt(&mut self, _: &str, _: &str, prompts: &[ssh2::Prompt]) -> Vec<String> {
        let mut answers = Vec::new();
        for prompt in prompts {
            let asked = prompt.text.to_lowercase();
            self.is_change_asked |= asked.contains("new password") || asked.contains("new unix password");
            let is_withheld = prompt.echo || self.is_change_asked;
            answers.push(if is_withheld { String::new() } else { self.password.to_owned() });
        }
        answers
    }
}
