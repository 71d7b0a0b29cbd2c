//! Keeps secrets out of text that comes from librdkafka, a broker or an identity provider.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;

use super::properties::Properties;

/// Longest first, so that a secret which contains another is hidden whole.
type SecretSet = BTreeSet<(Reverse<usize>, String)>;

#[derive(Default)]
pub(in crate::kafka) struct Secrets(Mutex<SecretSet>);

impl Secrets {
    pub(super) fn from_properties(properties: &Properties) -> Self {
        let secrets = Self::default();
        secrets.add_by_name(properties);
        let get = |name| properties.get(&format!("sasl.oauthbearer.{name}"));
        if let (Some(id), Some(secret)) = (get("client.id"), get("client.secret")) {
            // An identity provider may repeat the request's header in its refusal.
            secrets.add(&BASE64_STANDARD.encode(format!("{id}:{secret}")));
        }
        if let Some((_, rest)) = get("token.endpoint.url").and_then(|url| url.split_once("://")) {
            secrets.add(rest.split_once('@').unwrap_or_default().0);
            secrets.add(rest.split_once('?').unwrap_or_default().1);
        }
        secrets
    }

    pub(super) fn add_by_name(&self, properties: &Properties) {
        let markers =
            ["password", "secret", "sessiontoken", "passphrase", "key.pem", "keystore.key", "oauthbearer.config"];
        for (key, value) in properties {
            if markers.iter().any(|marker| key.to_lowercase().contains(marker)) {
                self.add(value);
            }
        }
    }

    /// Line by line, since a key may be printed indented or in part.
    pub fn add(&self, secret: &str) {
        let lines = secret.lines().map(str::trim).filter(|line| !line.is_empty());
        self.0.lock().extend(lines.map(|line| (Reverse(line.len()), line.to_owned())));
    }

    pub fn redact(&self, text: &str) -> String {
        let known = self.0.lock();
        known.iter().fold(text.to_owned(), |text, (_, secret)| redact_secret(secret, &text))
    }
}

/// Cutting a short secret out of longer words would let a reader spell it from the gaps.
fn redact_secret(secret: &str, text: &str) -> String {
    let (mut hidden, mut done) = (String::new(), 0);
    for (start, _) in text.match_indices(secret) {
        let end = start + secret.len();
        let in_word = text[..start].ends_with(char::is_alphanumeric) || text[end..].starts_with(char::is_alphanumeric);
        if secret.len() >= 8 || !in_word {
            hidden.extend([&text[done..start], "[hidden]"]);
            done = end;
        }
    }
    hidden + &text[done..]
}
