//! ssh-agent: the keys that it holds, and logins that it signs.
//!
//! libssh2 can have the agent sign only for exactly what the agent lists, and asks it for SHA-1 if that is an RSA
//! certificate. So the request for a signature is made here, and libssh2 is handed the result.

use super::certificate::Certificate;
use super::key_file::KeyFile;
use super::wire::{self, Fields};
use ssh2::Session;
use std::ffi::{CString, c_char, c_int, c_void};
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

const SIGN_REQUEST: u8 = 13;
const SIGN_RESPONSE: u8 = 14;
const RSA_SHA2_256: u32 = 2;
const RSA_SHA2_512: u32 = 4;
const MAX_RESPONSE: u32 = 256 << 10;
/// The agent may ask its owner to confirm, or to touch a token.
const SIGN_TIMEOUT: Duration = Duration::from_secs(120);

/// A key or a certificate in the agent.
pub struct AgentKey {
    socket: PathBuf,
    pub comment: String,
    pub blob: Vec<u8>,
    pub certificate: Option<Certificate>,
}

/// What the agent at that socket holds, in its own order.
pub fn list(session: &Session, socket: &Path) -> Result<Vec<AgentKey>, ssh2::Error> {
    let mut agent = session.agent()?;
    agent.set_identity_path(socket)?;
    agent.connect()?;
    agent.list_identities()?;
    let keys = agent.identities()?.into_iter().map(|key| AgentKey {
        socket: socket.to_owned(),
        comment: key.comment().to_owned(),
        blob: key.blob().to_vec(),
        certificate: Certificate::parse(&format!("{} in the agent", key.comment()), key.blob()),
    });
    Ok(keys.collect())
}

type SignCallback =
    unsafe extern "C" fn(*mut c_void, *mut *mut u8, *mut usize, *const u8, usize, *mut *mut c_void) -> c_int;

// The ssh2 crate links this function, but has no binding for it.
unsafe extern "C" {
    fn libssh2_userauth_publickey(
        session: *mut c_void,
        user: *const c_char,
        public_key: *const u8,
        public_key_length: usize,
        sign: SignCallback,
        context: *mut *mut c_void,
    ) -> c_int;
}

impl AgentKey {
    /// The plain public key, also of a certificate.
    pub fn public(&self) -> &[u8] {
        self.certificate.as_ref().map_or(&self.blob, |certificate| &certificate.key)
    }

    /// Whether that file is this key, or this certificate or its key.
    pub fn is_named_by(&self, file: &KeyFile) -> bool {
        file.public.as_ref().is_some_and(|public| *public == self.blob || public == self.public())
    }

    /// Logs in with `offered`, which is this key or any certificate for it.
    pub fn log_in(&self, session: &Session, user: &str, offered: &[u8]) -> Result<(), ssh2::Error> {
        let user = CString::new(user)?;
        let mut context = std::ptr::from_ref(self).cast_mut().cast::<c_void>();
        let mut locked = session.raw();
        let raw = &raw mut *locked;
        // SAFETY: the session is locked, and all pointers outlive the call, which blocks until the login is decided.
        let status = unsafe {
            libssh2_userauth_publickey(raw.cast(), user.as_ptr(), offered.as_ptr(), offered.len(), sign, &mut context)
        };
        if status == 0 { Ok(()) } else { Err(ssh2::Error::from_session_error_raw(raw, status)) }
    }

    /// The signature of a login request, without the algorithm's name, which libssh2 puts in front.
    fn sign(&self, login: &[u8]) -> Option<Vec<u8>> {
        let algorithm = algorithm_of(login)?;
        let flags = match algorithm {
            _ if algorithm.starts_with("rsa-sha2-512") => RSA_SHA2_512,
            _ if algorithm.starts_with("rsa-sha2-256") => RSA_SHA2_256,
            _ => 0,
        };
        let request = [&[SIGN_REQUEST][..], &wire::string(&self.blob), &wire::string(login), &flags.to_be_bytes()];
        let response = self.ask(&request.concat()).ok()?;
        let mut signature = Fields(Fields(response.strip_prefix(&[SIGN_RESPONSE])?).string()?);
        // A token's signature has more fields, and libssh2 takes them as they are.
        let is_from_token = signature.text()?.starts_with("sk-");
        Some(if is_from_token { signature.0 } else { signature.string()? }.to_vec())
    }

    fn ask(&self, request: &[u8]) -> std::io::Result<Vec<u8>> {
        let mut agent = UnixStream::connect(&self.socket)?;
        agent.set_read_timeout(Some(SIGN_TIMEOUT))?;
        agent.write_all(&wire::string(request))?;
        let mut length = [0; 4];
        agent.read_exact(&mut length)?;
        let mut response = vec![0; u32::from_be_bytes(length).min(MAX_RESPONSE) as usize];
        agent.read_exact(&mut response)?;
        Ok(response)
    }
}

/// The signature algorithm that a login request names (RFC 4252, section 7).
fn algorithm_of(login: &[u8]) -> Option<&str> {
    let mut fields = Fields(login);
    let _session = fields.string()?;
    let _message_number = fields.bytes(1)?;
    let _user = fields.string()?;
    let _service = fields.string()?;
    let _method = fields.string()?;
    let _has_signature = fields.bytes(1)?;
    fields.text()
}

/// What libssh2 calls once the server is willing to take the key.
unsafe extern "C" fn sign(
    _session: *mut c_void,
    signature: *mut *mut u8,
    signature_length: *mut usize,
    login: *const u8,
    login_length: usize,
    context: *mut *mut c_void,
) -> c_int {
    // SAFETY: `AgentKey::log_in` made the context of a key that is still borrowed.
    let key = unsafe { &*(*context).cast::<AgentKey>() };
    // SAFETY: libssh2 passes a buffer of that length.
    let login = unsafe { std::slice::from_raw_parts(login, login_length) };
    let Some(signed) = key.sign(login) else { return -1 };
    // SAFETY: the copy fits what was allocated. libssh2 passes places for both results, and calls `free` on the first.
    unsafe {
        let copy = libc::malloc(signed.len()).cast::<u8>();
        if copy.is_null() {
            return -1;
        }
        copy.copy_from_nonoverlapping(signed.as_ptr(), signed.len());
        *signature = copy;
        *signature_length = signed.len();
    }
    0
}
