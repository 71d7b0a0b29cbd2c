//! The requests that each OIDC configuration sends, to a token endpoint on loopback.

use std::collections::BTreeMap;
use std::fs;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use openssl::bn::BigNum;
use openssl::ecdsa::EcdsaSig;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sign::Verifier;
use serde_json::Value;

use super::ClientConfig;
use super::tests::translate;

struct TokenRequest {
    client_config: ClientConfig,
    authorization: Option<String>,
    form: BTreeMap<String, String>,
}

/// `properties` may omit the prefix `sasl.oauthbearer.`, as `~`.
fn capture_request(properties: &str) -> TokenRequest {
    let server = tiny_http::Server::http("127.0.0.1:0").unwrap();
    let text = format!(
        "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=OAUTHBEARER\n~token.endpoint.url=http://{}/token\n{properties}",
        server.server_addr()
    );
    let client_config = translate(&text.replace('~', "sasl.oauthbearer."));
    let endpoint = std::thread::spawn(move || {
        let (mut request, mut body) = (server.recv().unwrap(), Vec::new());
        request.as_reader().read_to_end(&mut body).unwrap();
        let header = request.headers().iter().find(|header| header.field.equiv("Authorization"));
        let authorization = header.map(|header| header.value.to_string());
        request.respond(tiny_http::Response::from_string(r#"{"access_token":"abc"}"#)).unwrap();
        (authorization, form_urlencoded::parse(&body).into_owned().collect())
    });
    assert_eq!(client_config.get_token().unwrap().unwrap().value, "abc");
    let (authorization, form) = endpoint.join().unwrap();
    TokenRequest { client_config, authorization, form }
}

#[test]
fn a_client_secret_is_url_encoded_only_on_request() {
    let credentials = "~client.credentials.client.id=a b\n~client.credentials.client.secret=c+d\n~scope=x y\n";
    for (option, expected) in [("", "a b:c+d"), ("~header.urlencode=true", "a+b:c%2Bd")] {
        let TokenRequest { authorization, form, .. } = capture_request(&format!("{credentials}{option}"));
        assert_eq!(authorization.unwrap(), format!("Basic {}", BASE64_STANDARD.encode(expected)));
        assert_eq!([&form["grant_type"], &form["scope"]], ["client_credentials", "x y"]);
    }
}

#[test]
fn librdkafka_requests_its_own_tokens_only_to_send_extensions() {
    for (extensions, expected) in [("", None), ("~extensions=pool=blue", Some("oidc"))] {
        let client_config = capture_request(&format!("~client.id=a\n~client.secret=b\n{extensions}")).client_config;
        assert_eq!(client_config.member_config().get("sasl.oauthbearer.method"), expected);
        assert_eq!(client_config.shares_tokens(), expected.is_none());
    }
}

#[test]
fn an_assertion_authenticates_the_client_unless_the_retriever_selects_jwt_bearer() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "a.b.c\n").unwrap();
    let properties = format!("~assertion.file={}\n~client.id=ops\n", file.path().display());
    let TokenRequest { form, authorization, .. } = capture_request(&properties);
    assert_eq!(
        [&form["grant_type"], &form["client_assertion"], &form["client_id"]],
        ["client_credentials", "a.b.c", "ops"]
    );
    assert_eq!(form["client_assertion_type"], "urn:ietf:params:oauth:client-assertion-type:jwt-bearer");
    assert_eq!(authorization, None);
    let retriever = "~jwt.retriever.class=org.apache.kafka.common.security.oauthbearer.JwtBearerJwtRetriever";
    let form = capture_request(&(properties + retriever)).form;
    assert_eq!([&form["grant_type"], &form["assertion"]], ["urn:ietf:params:oauth:grant-type:jwt-bearer", "a.b.c"]);
}

#[test]
fn a_signed_assertion_has_the_templates_claims_and_a_valid_signature() {
    let directory = tempfile::tempdir().unwrap();
    let (key_path, template_path) = (directory.path().join("key.pem"), directory.path().join("template.json"));
    fs::write(&template_path, r#"{"header": {"kid": "7"}, "payload": {"sub": "replaced", "team": "data"}}"#).unwrap();
    let rsa_key = PKey::from_rsa(openssl::rsa::Rsa::generate(2048).unwrap()).unwrap();
    for (algorithm, key) in [("RS256", rsa_key), ("ES256", PKey::ec_gen("prime256v1").unwrap())] {
        fs::write(&key_path, key.private_key_to_pem_pkcs8().unwrap()).unwrap();
        let form = capture_request(&format!(
            "~assertion.algorithm={algorithm}\n~assertion.claim.sub=ops\n~assertion.claim.exp.seconds=90
             ~assertion.private.key.file={}\n~assertion.template.file={}",
            key_path.display(),
            template_path.display()
        ))
        .form;
        let jwt = &form["client_assertion"];
        let parts = Vec::from_iter(jwt.split('.').map(|part| BASE64_URL_SAFE_NO_PAD.decode(part).unwrap()));
        let [header, claims] = [0, 1].map(|index| serde_json::from_slice::<Value>(&parts[index]).unwrap());
        assert_eq!([&header["alg"], &header["kid"], &claims["sub"], &claims["team"]], [algorithm, "7", "ops", "data"]);
        assert_eq!(claims["exp"].as_u64().unwrap() - claims["iat"].as_u64().unwrap(), 90);
        let mut signature = parts[2].clone();
        if algorithm == "ES256" {
            let [r, s] = [&signature[..32], &signature[32..]].map(|bytes| BigNum::from_slice(bytes).unwrap());
            signature = EcdsaSig::from_private_components(r, s).unwrap().to_der().unwrap();
        }
        let mut verifier = Verifier::new(MessageDigest::sha256(), &key).unwrap();
        assert!(verifier.verify_oneshot(&signature, jwt.rsplit_once('.').unwrap().0.as_bytes()).unwrap());
    }
}
