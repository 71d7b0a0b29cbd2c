//! Amazon MSK's IAM authentication, against `IamValidator`. `build_command` disables instance metadata, removes the
//! inherited AWS variables and sets an empty `HOME`.

use std::fs;
use std::sync::Arc;

use super::aws_endpoints::{self, SESSION_TOKEN};
use super::{Listener, SECRET, SecureCluster, assert_no_secret_leaked};
use crate::support::{CommandOutput, CutoverCommand, Record, Setup, Strategy, Topic, build_command, for_each_case};

const ACCESS_KEY: &str = "AKIASTATIC0000000000";
const TEMPORARY_ACCESS_KEY: &str = "ASIASESSION000000000";
const REGION: &str = "eu-west-1";
const ROLE_ARN: &str = "arn:aws:iam::123456789012:role/ops";
/// `https://kafka.` in Base64, with which every token starts.
const TOKEN_PREFIX: &str = "aHR0cHM6Ly9rYWZrYS";
const TLS_CONFIG: &str = "security.protocol=SASL_SSL\nssl.truststore.type=PEM\nssl.truststore.location=ca.crt";

pub fn format_iam_config(options: &str) -> String {
    format!(
        "{TLS_CONFIG}
         sasl.mechanism=AWS_MSK_IAM
         sasl.jaas.config=software.amazon.msk.auth.iam.IAMLoginModule required {options};
         sasl.client.callback.handler.class=software.amazon.msk.auth.iam.IAMClientCallbackHandler"
    )
}

fn format_oauth_config(options: &str) -> String {
    format!(
        "{TLS_CONFIG}
         sasl.mechanism=OAUTHBEARER
         sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required {options};
         sasl.login.callback.handler.class=software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler
         sasl.client.callback.handler.class=software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler"
    )
}

pub fn start_cluster() -> Arc<SecureCluster> {
    let secure_cluster = SecureCluster::shared();
    secure_cluster.allow_all_operations("iam");
    secure_cluster
}

pub fn set_credentials(command: CutoverCommand, access_key: &str) -> CutoverCommand {
    let command = command.env("AWS_REGION", REGION).env("AWS_ACCESS_KEY_ID", access_key);
    command.env("AWS_SECRET_ACCESS_KEY", format!("{SECRET}/{access_key}"))
}

fn set_session_credentials(command: CutoverCommand) -> CutoverCommand {
    set_credentials(command, TEMPORARY_ACCESS_KEY).env("AWS_SESSION_TOKEN", SESSION_TOKEN)
}

fn create_topic(secure_cluster: &SecureCluster) -> Topic {
    let topic = secure_cluster.admin().create_unique_topic("signal", 1, &[]);
    secure_cluster.admin().produce(&topic, &[Record::new("key", "value")]);
    topic
}

fn build_inspect_command(secure_cluster: &SecureCluster, topic: &str, config: &str) -> CutoverCommand {
    let command = build_command(["inspect", topic, "-b", &secure_cluster.address(Listener::Iam), "--command-config"]);
    command.args([secure_cluster.write_client_config(config)]).with_json_output()
}

#[track_caller]
fn run_with_logs(command: CutoverCommand) -> CommandOutput {
    let output = assert_no_secret_leaked(command.args(["-X", "debug=all"]).env("RUST_LOG", "trace").run());
    assert!(!output.stdout.contains(TOKEN_PREFIX) && !output.stderr.contains(TOKEN_PREFIX), "a token was printed");
    output
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn iam_mechanism_migrates_with_static_credentials() {
    let secure_cluster = start_cluster();
    let mut scenario = Setup::on_cluster(secure_cluster.admin(), Strategy::Keep).start();
    secure_cluster.connect(&mut scenario, Listener::Iam, &format_iam_config(""));
    run_with_logs(set_credentials(scenario.apply(), ACCESS_KEY)).assert_success().assert_state("cut-over");
    scenario.assert_migrated();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn oauth_handler_migrates_with_a_session_token_and_both_forms_merge() {
    let secure_cluster = start_cluster();
    let mut scenario = Setup::on_cluster(secure_cluster.admin(), Strategy::DualRead).start();
    secure_cluster.connect(&mut scenario, Listener::Iam, &format_oauth_config(""));
    run_with_logs(set_session_credentials(scenario.apply())).assert_success();
    scenario.assert_migrated();
    for (index, config) in [format_oauth_config(""), format_iam_config("")].iter().enumerate() {
        secure_cluster.connect(&mut scenario, Listener::Iam, config);
        let group = format!("merged-{}-{index}", scenario.source);
        let merge = scenario.build_text_command("merge").args(["--group", &group, "--exit-at-end", "--commit-on-read"]);
        assert!(!run_with_logs(set_session_credentials(merge)).assert_success().stdout.is_empty());
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn credentials_of_a_process_are_refreshed_before_they_expire() {
    let secure_cluster = start_cluster();
    let script = secure_cluster.directory.path().join("credential process.sh");
    let text = format!(
        r#"expiry=$(($(date +%s) + 10))
        printf '{{"Version":1,"AccessKeyId":"{TEMPORARY_ACCESS_KEY}","SecretAccessKey":"{SECRET}/{TEMPORARY_ACCESS_KEY}",'
        printf '"SessionToken":"{SECRET}+/%s=","Expiration":"%s"}}' $expiry $(date -u -d @$expiry +%FT%TZ)"#
    );
    fs::write(&script, text).unwrap();
    let mut scenario = Setup::on_cluster(secure_cluster.admin(), Strategy::Discard).start();
    scenario.set_plan_key("hooks.before", "sleep 11");
    secure_cluster.connect(&mut scenario, Listener::Iam, &format_iam_config(""));
    let profile = format!("[default]\nregion = {REGION}\ncredential_process = sh \"{}\"", script.display());
    let output = run_with_logs(scenario.apply().with_file("config", profile).env("AWS_CONFIG_FILE", "config"));
    let log = output.assert_success().stderr;
    assert!(log.contains("re-authenticated") && log.matches("loaded AWS credentials").count() > 1);
    assert!(!log.contains("the token is refused"));
    scenario.assert_migrated();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn profile_is_selected_by_option_or_environment() {
    let secure_cluster = start_cluster();
    let topic = create_topic(&secure_cluster);
    let credentials = format!(
        "[default]\naws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {SECRET}-wrong\n\
         [ops]\naws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {SECRET}/{ACCESS_KEY}\n"
    );
    let build_profile_command = |config: String| {
        let command = build_inspect_command(&secure_cluster, &topic, &config).with_file("credentials", &credentials);
        let command = command.with_file("config", format!("[profile ops]\nregion = {REGION}"));
        command.env("AWS_SHARED_CREDENTIALS_FILE", "credentials").env("AWS_CONFIG_FILE", "config")
    };
    run_with_logs(build_profile_command(format_iam_config("")).env("AWS_PROFILE", "ops")).assert_success();
    for config in [format_iam_config("awsProfileName=\"ops\""), format_oauth_config("awsProfileName=\"ops\"")] {
        let command = set_credentials(build_profile_command(config), ACCESS_KEY);
        run_with_logs(command.env("AWS_SECRET_ACCESS_KEY", format!("{SECRET}-wrong"))).assert_success();
    }
    let run_with_missing_profile = |option| {
        let config = format_iam_config(&format!("awsProfileName=missing {option}"));
        run_with_logs(set_credentials(build_profile_command(config), ACCESS_KEY))
    };
    assert!(run_with_missing_profile("").assert_success().stderr.contains("falling back"));
    run_with_missing_profile("awsAddDefaultProviders=false").assert_error_contains("profile `missing`");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn role_is_assumed_with_its_options() {
    let secure_cluster = start_cluster();
    let topic = create_topic(&secure_cluster);
    let (url, requests) = aws_endpoints::start_server();
    let build_role_command = |options: &str| {
        let command = build_inspect_command(&secure_cluster, &topic, &format_iam_config(options));
        set_session_credentials(command).env("AWS_ENDPOINT_URL_STS", &url)
    };
    let role_keys = format!("awsRoleAccessKeyId={ACCESS_KEY} awsRoleSecretAccessKey={SECRET}-role");
    for (options, expected_fragments) in [
        (String::new(), [TEMPORARY_ACCESS_KEY, "RoleSessionName=aws-msk-iam-auth", "/us-east-1/sts/", "role%2Fops"]),
        (
            format!("awsRoleSessionName=resize awsStsRegion=us-west-2 awsRoleExternalId=blue {role_keys}"),
            [ACCESS_KEY, "RoleSessionName=resize", "/us-west-2/sts/", "ExternalId=blue"],
        ),
    ] {
        // The broker accepts only the role's credentials.
        let command = build_role_command(&format!("awsRoleArn=\"{ROLE_ARN}\" {options}"));
        run_with_logs(command.env("AWS_SECRET_ACCESS_KEY", format!("{SECRET}-caller"))).assert_success();
        let requests = Vec::from_iter(requests.try_iter());
        assert_eq!(requests.len(), 1);
        assert!(expected_fragments.iter().all(|fragment| requests[0].contains(fragment)), "{requests:?}");
    }
    let options = format!("awsRoleArn=\"{}\" awsAddDefaultProviders=false", ROLE_ARN.replace("ops", "denied"));
    run_with_logs(build_role_command(&options)).assert_error_code("login").assert_error_contains("AccessDenied");
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn web_identity_and_container_credentials_authenticate() {
    let secure_cluster = start_cluster();
    let topic = create_topic(&secure_cluster);
    let (url, requests) = aws_endpoints::start_server();
    let build_pod_command = || {
        let command = build_inspect_command(&secure_cluster, &topic, &format_iam_config("")).env("AWS_REGION", REGION);
        command.with_file("token", format!("{SECRET}-jwt")).env("AWS_ENDPOINT_URL_STS", &url)
    };
    run_with_logs(build_pod_command().env("AWS_ROLE_ARN", ROLE_ARN).env("AWS_WEB_IDENTITY_TOKEN_FILE", "token"))
        .assert_success();
    assert!(requests.try_recv().unwrap().contains(&format!("WebIdentityToken={SECRET}-jwt")));
    let (proxy_url, proxy_requests) = aws_endpoints::start_server();
    let command = build_pod_command().env("AWS_CONTAINER_CREDENTIALS_FULL_URI", format!("{url}/container"));
    let command = command.env("ALL_PROXY", proxy_url).env("NO_PROXY", "").env("no_proxy", "");
    run_with_logs(command.env("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "token")).assert_success();
    assert!(requests.try_recv().unwrap().contains(&format!("{SECRET}-jwt")));
    assert!(proxy_requests.try_recv().is_err());
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn authentication_errors_state_the_cause() {
    let secure_cluster = start_cluster();
    let topic = create_topic(&secure_cluster);
    let cases = [
        ("AWS_SECRET_ACCESS_KEY", "s3cr3t-wrong", ["invalid signature", "kafka-cluster:Connect"]),
        ("AWS_SESSION_TOKEN", "s3cr3t-wrong", ["invalid session token", "kafka-cluster:Connect"]),
        ("AWS_SESSION_TOKEN", "s3cr3t+/1000=", ["expired", "kafka-cluster:Connect"]),
        ("AWS_CREDENTIAL_EXPIRATION", "2020-01-01T00:00:00Z", ["have expired", "aws sso login"]),
        ("AWS_REGION", "us-east-1", ["invalid region", "kafka-cluster:Connect"]),
        ("AWS_REGION", "", ["no AWS region", "Set AWS_REGION"]),
        ("AWS_ACCESS_KEY_ID", "", ["no AWS credentials", "Set AWS_PROFILE"]),
    ];
    for_each_case(cases, |&(name, value, [cause, remedy])| {
        let command = set_session_credentials(build_inspect_command(&secure_cluster, &topic, &format_iam_config("")));
        let output = run_with_logs(command.env(name, value)).assert_exit_code(1).assert_error_code("login");
        output.assert_error_contains(cause).assert_error_contains(remedy);
    });
}
