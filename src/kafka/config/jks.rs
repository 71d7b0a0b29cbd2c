//! Java's own key store format, which OpenSSL does not read.
//!
//! A store is a header, its entries, and a SHA-1 of both keyed by the password.

use openssl::pkey::{PKey, Private};
use openssl::sha::sha1;
use openssl::x509::X509;

use super::store::{Store, StoreError};

pub(super) const MAGIC: [u8; 4] = [0xFE, 0xED, 0xFE, 0xED];
const VERSION: usize = 2;
const KEY_ENTRY: usize = 1;
const CERTIFICATE_ENTRY: usize = 2;
/// Part of the format: Java mixes these words into the store's digest.
const DIGEST_SALT: &[u8] = b"Mighty Aphrodite";
const DIGEST_SIZE: usize = 20;

/// As in Java, a store opened without a password is not checked for damage.
/// Its key is decrypted only if there is a `key_password`.
pub(super) fn read(bytes: &[u8], password: Option<&str>, key_password: Option<&str>) -> Result<Store, StoreError> {
    let (body, digest) = bytes.split_last_chunk::<DIGEST_SIZE>().ok_or(StoreError::Corrupt)?;
    let (mut store, encrypted_key) = parse_entries(Cursor(body)).ok_or(StoreError::Corrupt)?;
    if password.is_some_and(|text| sha1(&[&encode_password(text), DIGEST_SALT, body].concat()) != *digest) {
        return Err(StoreError::StorePassword);
    }
    if let (Some(encrypted), Some(password)) = (encrypted_key, key_password) {
        store.key = Some(decrypt_key(encrypted, &encode_password(password))?);
    }
    Ok(store)
}

fn parse_entries(mut input: Cursor<'_>) -> Option<(Store, Option<&[u8]>)> {
    input.read_bytes(MAGIC.len())?;
    input.read_integer(4).filter(|&version| version == VERSION)?;
    let mut store = Store::default();
    let mut encrypted_key = None;
    for _ in 0..input.read_integer(4)? {
        let kind = input.read_integer(4)?;
        let (_alias, _created) = (input.read_length_prefixed(2)?, input.read_bytes(8)?);
        match kind {
            CERTIFICATE_ENTRY => store.trusted.push(input.read_certificate()?),
            KEY_ENTRY => {
                let key = input.read_length_prefixed(4)?;
                let chain = (0..input.read_integer(4)?).map(|_| input.read_certificate());
                let chain = chain.collect::<Option<_>>()?;
                if encrypted_key.is_none() {
                    (encrypted_key, store.chain) = (Some(key), chain);
                }
            }
            _ => return None,
        }
    }
    Some((store, encrypted_key))
}

/// An encrypted key is a salt, the key XORed with a chain of SHA-1 digests, and a
/// checksum, wrapped in a PKCS#8 `EncryptedPrivateKeyInfo`.
fn decrypt_key(encrypted: &[u8], password: &[u8]) -> Result<PKey<Private>, StoreError> {
    let parts = || {
        let mut info = Cursor(Cursor(encrypted).read_der_value()?);
        let (_algorithm, data) = (info.read_der_value()?, info.read_der_value()?);
        let (salt, rest) = data.split_first_chunk::<DIGEST_SIZE>()?;
        Some((*salt, rest.split_last_chunk::<DIGEST_SIZE>()?))
    };
    let (salt, (cipher, checksum)) = parts().ok_or(StoreError::Corrupt)?;
    let next = |block: &[u8; DIGEST_SIZE]| Some(sha1(&[password, block].concat()));
    let stream = std::iter::successors(next(&salt), next).flatten();
    let key: Vec<u8> = cipher.iter().zip(stream).map(|(byte, mask)| byte ^ mask).collect();
    if sha1(&[password, &key].concat()) != *checksum {
        return Err(StoreError::KeyPassword);
    }
    PKey::private_key_from_pkcs8(&key).map_err(|_| StoreError::Corrupt)
}

fn encode_password(password: &str) -> Vec<u8> {
    password.encode_utf16().flat_map(u16::to_be_bytes).collect()
}

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn read_bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    fn read_integer(&mut self, width: usize) -> Option<usize> {
        let bytes = self.read_bytes(width)?.iter();
        Some(bytes.fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    /// Bytes that follow their own length, which is `width` bytes wide.
    fn read_length_prefixed(&mut self, width: usize) -> Option<&'a [u8]> {
        let length = self.read_integer(width)?;
        self.read_bytes(length)
    }

    fn read_der_value(&mut self) -> Option<&'a [u8]> {
        let _tag = self.read_bytes(1)?;
        match self.read_integer(1)? {
            length @ ..0x80 => self.read_bytes(length),
            width => self.read_length_prefixed(width - 0x80),
        }
    }

    fn read_certificate(&mut self) -> Option<X509> {
        let _kind = self.read_length_prefixed(2)?;
        X509::from_der(self.read_length_prefixed(4)?).ok()
    }
}

#[cfg(test)]
mod long {
    use std::process::Command;

    use super::*;
    use crate::kafka::wire::fuzz::fuzz_bytes;

    const PASSWORD: &str = "changeit";

    #[test]
    #[ignore = "fuzzes for about 10 s: run scripts/test --long"]
    fn mutated_stores_cause_no_panic_and_fail_the_integrity_check() {
        let directory = tempfile::tempdir().unwrap();
        let script = format!(
            "store='-keystore store.jks -storetype JKS -storepass {PASSWORD} -noprompt'
             keytool $store -genkeypair -alias key -keyalg EC -dname CN=test -keypass {PASSWORD}
             keytool $store -exportcert -alias key -file key.der
             keytool $store -importcert -alias trusted -file key.der"
        );
        let output = Command::new("sh").args(["-ec", &script]).current_dir(&directory).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        let original = std::fs::read(directory.path().join("store.jks")).unwrap();
        fuzz_bytes(&original, 10_000, |bytes| {
            assert_eq!(read(bytes, Some(PASSWORD), Some(PASSWORD)).is_ok(), bytes == original);
            // Without the store's password there is no integrity check, so mutations reach the key's decoder.
            read(bytes, None, Some(PASSWORD)).is_ok()
        });
    }
}
