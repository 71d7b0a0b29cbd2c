//! These tests use no environment, file or network. Credentials and signatures are tested against a broker.

use reqsign_core::StaticEnv;

use super::region::find_region;
use super::*;
use crate::kafka::ClientConfig;
use crate::kafka::config::tests::translate;

#[test]
fn region_is_found_in_a_hostname() {
    for (address, expected) in [
        ("b-1.dr-us-east-1.abc123.c2.kafka.eu-west-1.amazonaws.com:9098", Some("eu-west-1")),
        ("boot-abc123.c1.kafka-serverless.ap-southeast-2.amazonaws.com:9098", Some("ap-southeast-2")),
        ("b-1.orders.abc123.c2.kafka.us-gov-west-1.amazonaws.com", Some("us-gov-west-1")),
        ("b-1.orders.abc123.c2.kafka.cn-north-1.amazonaws.com.cn", Some("cn-north-1")),
        ("msk-us-east-2-primary.example.com:9098", Some("us-east-2")),
        ("kafka.us-prod-1.example.com", None),
        ("127.0.0.1:9098", None),
    ] {
        assert_eq!(find_region(address).as_deref(), expected, "{address}");
    }
}

#[test]
fn region_precedence_depends_on_the_mechanism() {
    let resolve = |address: &str, precedence, region: &str| {
        let variables = [("AWS_REGION", region), ("AWS_EC2_METADATA_DISABLED", "true")];
        let envs = variables.map(|(name, value)| (name.into(), value.into())).into();
        let context = Context::new().with_env(StaticEnv { home_dir: None, envs });
        RegionResolver::new(address, precedence).resolve_region(&context).map(String::from)
    };
    let address = "kafka.eu-west-1.example.com";
    assert_eq!(resolve(address, RegionPrecedence::Hostname, "us-east-2").unwrap(), "eu-west-1");
    assert_eq!(resolve(address, RegionPrecedence::AwsConfig, "us-east-2").unwrap(), "us-east-2");
    assert_eq!(resolve(address, RegionPrecedence::AwsConfig, "").unwrap(), "eu-west-1");
    assert_eq!(resolve("localhost", RegionPrecedence::Hostname, "us-east-2").unwrap(), "us-east-2");
    assert!(resolve("localhost", RegionPrecedence::Hostname, "a.b/").unwrap_err().contains("is invalid"));
}

#[test]
fn unsupported_options_are_rejected_by_name() {
    for (options, expected) in [
        ("awsMskRegionProvider=hunter2", "awsMskRegionProvider"),
        ("awsRoleArn=a awsShouldUseFips=true", "awsShouldUseFips"),
        ("awsRoleArn=a awsRoleSecretAccessKey=hunter2", "awsRoleAccessKeyId"),
        ("awsAddDefaultProviders=false", "only credential source"),
        ("awsMaxRetries=hunter2", "awsMaxRetries"),
        ("awsProfile=hunter2", "`awsProfile` is unknown"),
    ] {
        let jaas = crate::kafka::config::jaas::parse(&format!("IAMLoginModule required {options};")).unwrap();
        let error = options::parse_options(jaas.options).err().expect(options).to_string();
        assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn both_forms_use_iam_with_or_without_a_token_command() {
    let command = "sasl.oauthbearer.token.command=echo abc";
    let handler = "sasl.login.callback.handler.class=software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler";
    for (properties, expected) in [
        ("sasl.mechanism=AWS_MSK_IAM".to_owned(), true),
        (format!("sasl.mechanism=AWS_MSK_IAM\n{command}"), true),
        (format!("sasl.mechanism=OAUTHBEARER\n{handler}"), true),
        (format!("sasl.mechanism=OAUTHBEARER\n{command}"), false),
        ("sasl.mechanism=AWS_MSK_IAM\nsecurity.protocol=SSL".to_owned(), false),
    ] {
        let config = translate(&format!("security.protocol=SASL_SSL\n{properties}"));
        assert_eq!(config.uses_aws_iam(), expected, "{properties}");
    }
}

#[test]
fn library_config_translates_the_mechanism_for_librdkafka() {
    let properties = [
        ("security.protocol", "SASL_SSL"),
        ("sasl.mechanism", "AWS_MSK_IAM"),
        ("sasl.jaas.config", "IAMLoginModule required awsProfileName=ops;"),
    ];
    let config = ClientConfig::new(properties.map(|(key, value)| (key.into(), value.into())));
    assert!(config.uses_aws_iam() && config.shares_tokens());
    assert_eq!(config.member_config().create_native_config().unwrap().get("sasl.mechanisms").unwrap(), "OAUTHBEARER");
}
