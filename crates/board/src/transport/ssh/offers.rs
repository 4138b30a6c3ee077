//! Which keys and certificates a server is offered, and in which order. It allows only a few tries, usually six.

use super::agent::AgentKey;
use super::certificate::Certificate;
use super::key_file::KeyFile;

/// Who has the private key.
#[derive(Clone, Copy)]
pub enum Signer<'a> {
    File(&'a KeyFile),
    Agent(&'a AgentKey),
}

/// One try at logging in: the signer's own key, or a certificate for it.
pub struct Offer<'a> {
    pub signer: Signer<'a>,
    pub certificate: Option<&'a Certificate>,
}

impl<'a> Offer<'a> {
    fn of_file(key: &'a KeyFile, certificate: Option<&'a Certificate>) -> Offer<'a> {
        Offer { signer: Signer::File(key), certificate }
    }

    fn of_agent(key: &'a AgentKey) -> Offer<'a> {
        Offer { signer: Signer::Agent(key), certificate: key.certificate.as_ref() }
    }

    /// What the server is shown, if that is known beforehand.
    pub fn blob(&self) -> Option<&'a [u8]> {
        match (self.certificate, self.signer) {
            (Some(certificate), _) => Some(&certificate.blob),
            (None, Signer::File(key)) => key.public.as_deref(),
            (None, Signer::Agent(key)) => Some(&key.blob),
        }
    }

    /// The start of a sentence.
    pub fn name(&self) -> String {
        match (self.certificate, self.signer) {
            (Some(certificate), _) => format!("the certificate {}", certificate.name),
            (None, Signer::File(key)) => format!("the key {}", key.name),
            (None, Signer::Agent(key)) => format!("the agent's key {}", key.comment),
        }
    }
}

/// The offers that a recipe's key signs itself. `certificates` are those of `CertificateFile`.
pub fn of_stated_key<'a>(key: &'a KeyFile, certificates: &'a [Certificate]) -> Vec<Offer<'a>> {
    let configured = certificates.iter().filter(|certificate| key.may_belong_to(certificate));
    let mut offers: Vec<Offer> = configured.map(|certificate| Offer::of_file(key, Some(certificate))).collect();
    offers.push(Offer::of_file(key, None));
    offers.extend(key.certificate.iter().map(|certificate| Offer::of_file(key, Some(certificate))));
    offers
}

/// The offers that the agent signs for a recipe's key, which may be locked or only the public half.
pub fn of_stated_key_in_agent<'a>(
    key: &'a KeyFile,
    certificates: &'a [Certificate],
    agent: &'a [AgentKey],
) -> Vec<Offer<'a>> {
    let held: Vec<&AgentKey> = agent.iter().filter(|held| held.is_named_by(key)).collect();
    let mut offers: Vec<Offer> = held.iter().copied().map(Offer::of_agent).collect();
    if let Some(signer) = held.first() {
        let own = certificates.iter().chain(&key.certificate).filter(|certificate| key.may_belong_to(certificate));
        offers.extend(own.map(|certificate| Offer { signer: Signer::Agent(signer), certificate: Some(certificate) }));
    }
    offers
}

/// OpenSSH's order: each `CertificateFile`, the agent's keys that an `IdentityFile` names, its other keys unless
/// `IdentitiesOnly` is set, and then each file with the certificate beside it.
pub fn of_configuration<'a>(
    files: &'a [KeyFile],
    certificates: &'a [Certificate],
    agent: &'a [AgentKey],
    identities_only: bool,
) -> Vec<Offer<'a>> {
    let mut offers: Vec<Offer> =
        certificates.iter().filter_map(|certificate| with_signer(certificate, files, agent)).collect();
    let (named, others): (Vec<&AgentKey>, Vec<&AgentKey>) =
        agent.iter().partition(|held| files.iter().any(|file| held.is_named_by(file)));
    offers.extend(named.into_iter().map(Offer::of_agent));
    if !identities_only {
        offers.extend(others.into_iter().map(Offer::of_agent));
    }
    for file in files {
        offers.push(Offer::of_file(file, None));
        if let Some(certificate) = &file.certificate {
            offers.extend(with_signer(certificate, std::slice::from_ref(file), agent));
        }
    }
    offers
}

/// The offer of a certificate, if its key is at hand. The agent goes first, since a file may be locked.
fn with_signer<'a>(certificate: &'a Certificate, files: &'a [KeyFile], agent: &'a [AgentKey]) -> Option<Offer<'a>> {
    if let Some(held) = agent.iter().find(|held| held.public() == certificate.key) {
        return Some(Offer { signer: Signer::Agent(held), certificate: Some(certificate) });
    }
    let candidates = files.iter().filter(|file| file.may_belong_to(certificate));
    // One that is known to match goes before one whose public half is unknown.
    let file = candidates.min_by_key(|file| file.public.is_none())?;
    Some(Offer::of_file(file, Some(certificate)))
}
