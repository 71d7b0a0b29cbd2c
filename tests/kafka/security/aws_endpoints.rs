//! Mocks of AWS STS and of the container credential endpoint, on loopback.

use std::sync::mpsc::{Receiver, channel};

use tiny_http::{Response, Server};

use super::SECRET;

/// In the year 2100.
pub const SESSION_TOKEN: &str = "s3cr3t+/4102444800=";
const ACCESS_KEY: &str = "ASIAMOCK000000000000";
const EXPIRATION: &str = "2100-01-01T00:00:00Z";

/// Issues credentials that `IamValidator` accepts, except for a role named `denied`. Returns the URL, and each
/// request's URL, headers and body as one string.
pub fn start_server() -> (String, Receiver<String>) {
    let server = Server::http("127.0.0.1:0").unwrap();
    let (url, (sender, requests)) = (format!("http://{}", server.server_addr()), channel());
    std::thread::spawn(move || {
        for mut request in server.incoming_requests() {
            let mut text = request.url().to_owned();
            text.extend(request.headers().iter().map(|header| format!("\n{header}\n")));
            request.as_reader().read_to_string(&mut text).unwrap();
            let (status, body) = build_response(&text);
            let _ = sender.send(text);
            let _ = request.respond(Response::from_string(body).with_status_code(status));
        }
    });
    (url, requests)
}

fn build_response(request: &str) -> (u16, String) {
    let secret_key = format!("{SECRET}/{ACCESS_KEY}");
    if request.starts_with("/container") {
        let credentials = serde_json::json!({
            "AccessKeyId": ACCESS_KEY, "SecretAccessKey": secret_key, "Token": SESSION_TOKEN, "Expiration": EXPIRATION
        });
        return (200, credentials.to_string());
    }
    if request.contains("role%2Fdenied") {
        // AWS quotes the signed request in some errors.
        let error = format!("<Code>AccessDenied</Code><Message>the session token is {SESSION_TOKEN}</Message>");
        return (403, format!("<ErrorResponse><Error>{error}</Error></ErrorResponse>"));
    }
    let action = if request.contains("WebIdentityToken=") { "AssumeRoleWithWebIdentity" } else { "AssumeRole" };
    let credentials = format!(
        "<Credentials><AccessKeyId>{ACCESS_KEY}</AccessKeyId><SecretAccessKey>{secret_key}</SecretAccessKey>\
         <SessionToken>{SESSION_TOKEN}</SessionToken><Expiration>{EXPIRATION}</Expiration></Credentials>"
    );
    (200, format!("<{action}Response><{action}Result>{credentials}</{action}Result></{action}Response>"))
}
