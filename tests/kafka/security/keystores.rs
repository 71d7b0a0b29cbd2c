//! Certificates from `openssl`, and keystores from `keytool`.

use std::path::Path;
use std::process::Command;

use super::SECRET;
use crate::support::capture_stdout;

fn run_shell_script(directory: &Path, script: &str) {
    capture_stdout(Command::new("sh").args(["-ec", script]).env("SECRET", SECRET).current_dir(directory));
}

/// The client's certificate comes from an intermediate, so the broker needs its whole chain.
pub fn create_certificates(directory: &Path) {
    run_shell_script(
        directory,
        r#"issue() {
             name=$1 subject=$2
             shift 2
             openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
               -keyout "$name.key" -out "$name.crt" -subj "$subject" "$@"
           }
           issue ca /CN=root
           issue untrusted /CN=untrusted
           issue team /CN=team -CA ca.crt -CAkey ca.key
           issue broker /CN=broker -CA ca.crt -CAkey ca.key -addext subjectAltName=IP:127.0.0.1
           issue client /O=Example/CN=cutover -CA team.crt -CAkey team.key
           cat broker.key broker.crt >broker.pem
           cat client.crt team.crt >chain.crt
           openssl pkcs8 -topk8 -in client.key -passout "pass:$SECRET-key" -out locked.key
           cat locked.key chain.crt >client.pem
           openssl pkcs12 -export -in chain.crt -inkey client.key -name client -passout "pass:$SECRET" -out openssl.p12"#,
    );
}

/// Creates `file` on demand, because keytool starts slowly.
pub fn create_keystore(directory: &Path, file: &str) {
    let trust = "-importcert -noprompt -file ca.crt -storepass $SECRET -keystore";
    let key = "-importkeystore -srckeystore openssl.p12 -srcstorepass $SECRET -deststorepass $SECRET -destkeystore";
    let arguments = match file {
        "trust.jks" => format!("{trust} {file} -storetype JKS"),
        "trust-pkcs12.jks" => format!("{trust} {file} -storetype PKCS12"),
        "client.jks" => format!("{key} {file} -deststoretype JKS -srcalias client -destkeypass $SECRET-key"),
        "client.p12" => format!("{key} {file} -deststoretype PKCS12"),
        "java8.p12" => format!("{key} {file} -deststoretype PKCS12 -J-Dkeystore.pkcs12.legacy"),
        "client.jceks" => format!("{key} {file} -deststoretype JCEKS"),
        _ => panic!("unknown keystore file {file}"),
    };
    // Write to a temporary name and rename, because another test can need the same file concurrently.
    let temporary_name = crate::support::generate_unique_name("store");
    let command_line = format!("keytool -J-XX:TieredStopAtLevel=1 {}", arguments.replace(file, &temporary_name));
    run_shell_script(directory, &format!("[ -f {file} ] || {{ {command_line}; mv {temporary_name} {file}; }}"));
}
