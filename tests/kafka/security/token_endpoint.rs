//! An identity provider's token endpoint, on loopback and behind TLS.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use openssl::ssl::{SslAcceptor, SslFiletype, SslMethod};

use super::SECRET;

/// How every token from [`serve`] starts, and so what a leak would show.
pub const TOKEN_PREFIX: &str = "eyJhbGciOiJub25lIn0.";

/// Issues tokens for `subject` to the client `ops` until the tests end. Returns the endpoint's URL and request count.
pub fn serve(certificates: &Path, subject: &'static str) -> (String, Arc<AtomicUsize>) {
    let mut tls = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).unwrap();
    tls.set_private_key_file(certificates.join("broker.key"), SslFiletype::PEM).unwrap();
    tls.set_certificate_chain_file(certificates.join("broker.crt")).unwrap();
    let (tls, listener) = (tls.build(), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("https://{}/token", listener.local_addr().unwrap());
    let request_count = Arc::new(AtomicUsize::new(0));
    let counter = request_count.clone();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten().filter_map(|stream| tls.accept(stream).ok()) {
            counter.fetch_add(1, Ordering::Relaxed);
            let _ = serve_request(BufReader::new(stream), subject);
        }
    });
    (url, request_count)
}

fn serve_request(mut stream: BufReader<impl Read + Write>, subject: &str) -> Option<()> {
    let headers: Vec<_> = (&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header = |name| {
        headers
            .iter()
            .filter_map(|line| line.split_once(": "))
            .find(|(key, _)| key.eq_ignore_ascii_case(name))
            .map(|(_, value)| value)
    };
    stream.read_exact(&mut vec![0; header("Content-Length")?.parse().ok()?]).ok()?;
    let credentials =
        String::from_utf8(BASE64_STANDARD.decode(header("Authorization")?.strip_prefix("Basic ")?).ok()?).ok()?;
    let (status, body) = if credentials == format!("ops:{SECRET}") {
        let expires = SystemTime::now().duration_since(UNIX_EPOCH).ok()?.as_secs() + 600;
        let claims = BASE64_URL_SAFE_NO_PAD.encode(format!(r#"{{"sub":"{subject}","exp":{expires}}}"#));
        ("200 OK", format!(r#"{{"access_token":"{TOKEN_PREFIX}{claims}."}}"#))
    } else {
        // Echo the credentials in the error, as some real providers do.
        ("401 Unauthorized", format!(r#"{{"error":"invalid_client","error_description":"who is {credentials}?"}}"#))
    };
    let headers = format!("Content-Type: application/json\r\nContent-Length: {}\r\nConnection: close", body.len());
    write!(stream.get_mut(), "HTTP/1.1 {status}\r\n{headers}\r\n\r\n{body}").ok()
}
