//! Loads AWS credentials from the sources of `aws-msk-iam-auth`, in its order.

use std::sync::OnceLock;

use backon::{BlockingRetryable, ExponentialBuilder};
use reqsign_aws_v4::{
    AssumeRoleCredentialProvider, AssumeRoleWithWebIdentityCredentialProvider, Credential, DefaultCredentialProvider,
    ECSCredentialProvider, EnvCredentialProvider, IMDSv2CredentialProvider, ProcessCredentialProvider, RequestSigner,
    SharedConfig, StaticCredentialProvider,
};
use reqsign_core::time::Timestamp;
use reqsign_core::{Context, Error, ProvideCredential, Result, Signer, SigningCredential};

use super::run_to_completion;
use crate::kafka::config::secrets::Secrets;

/// The signing region of STS's global endpoint.
const GLOBAL_STS_REGION: &str = "us-east-1";

pub(super) enum Source {
    Profile(String),
    Role(Box<Role>),
    DefaultChain,
}

pub(super) struct Role {
    pub arn: String,
    pub session_name: String,
    pub external_id: Option<String>,
    /// `None` selects the global endpoint.
    pub sts_region: Option<String>,
    /// The credential that assumes the role. `None` selects the default chain.
    pub caller: Option<Credential>,
}

pub(super) struct CredentialChain {
    sources: Vec<Source>,
    backoff: ExponentialBuilder,
    /// The source of the first credential. A refresh must not fall back to another identity during a migration.
    selected_index: OnceLock<usize>,
}

impl CredentialChain {
    pub fn new(sources: Vec<Source>, backoff: ExponentialBuilder) -> Self {
        Self { sources, backoff, selected_index: OnceLock::new() }
    }

    /// Blocks. Adds every secret that it loads to `secrets`.
    pub fn load_credential(&self, context: &Context, secrets: &Secrets) -> std::result::Result<Credential, String> {
        let (loader, mut failures) = (Loader { context, secrets }, Vec::new());
        let is_eligible = |index: &usize| self.selected_index.get().is_none_or(|selected| selected == index);
        for (index, source) in self.sources.iter().enumerate().filter(|(index, _)| is_eligible(index)) {
            match (|| loader.load_source(source)).retry(self.backoff).when(Error::is_retryable).call() {
                Ok(credential) => {
                    if !failures.is_empty() {
                        let reason = secrets.redact(&failures.join("; "));
                        tracing::warn!(%reason, "falling back to the next AWS credential source");
                    }
                    self.selected_index.get_or_init(|| index);
                    return Ok(credential);
                }
                Err(error) => failures.push(error.to_string()),
            }
        }
        Err(format!(
            "no AWS credentials were loaded ({}). Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or \
             run `aws sso login`",
            failures.join("; ")
        ))
    }
}

struct Loader<'a> {
    context: &'a Context,
    secrets: &'a Secrets,
}

impl Loader<'_> {
    fn load_source(&self, source: &Source) -> Result<Credential> {
        let (name, result) = match source {
            Source::Profile(name) => (format!("profile `{name}`"), self.load_profile(Some(name))),
            Source::Role(role) => (format!("role `{}`", role.arn), self.assume_role(role)),
            Source::DefaultChain => return self.load_default_chain(),
        };
        let credential = result.and_then(|found| found.ok_or_else(|| Error::config_invalid("it has no credentials")));
        let credential = credential.map_err(|error| prefix_error(&name, &error))?;
        tracing::info!(source = %name, "loaded AWS credentials");
        Ok(credential)
    }

    /// `reqsign`'s own chain has another order, and discards the errors of its providers.
    fn load_default_chain(&self) -> Result<Credential> {
        type Loader<'a> = &'a dyn Fn() -> Result<Option<Credential>>;
        let providers: [(&str, Loader); 5] = [
            ("environment", &|| self.run_provider(EnvCredentialProvider::new())),
            ("web identity", &|| self.run_provider(AssumeRoleWithWebIdentityCredentialProvider::default())),
            ("profile", &|| self.load_profile(None)),
            ("container", &|| self.run_provider(ECSCredentialProvider::default())),
            ("instance metadata", &|| self.run_provider(IMDSv2CredentialProvider::default())),
        ];
        for (name, load) in providers {
            // The error of a configured provider ends the search, since the next one has another identity.
            if let Some(credential) = load().map_err(|error| prefix_error(name, &error))? {
                tracing::info!(source = %name, "loaded AWS credentials");
                return Ok(credential);
            }
        }
        Err(Error::config_invalid(format!("searched: {}", providers.map(|(name, _)| name).join(", "))))
    }

    /// `None` selects `AWS_PROFILE`, or else `default`.
    fn load_profile(&self, name: Option<&str>) -> Result<Option<Credential>> {
        let config = name.into_iter().fold(SharedConfig::new(), SharedConfig::with_profile);
        let profile = run_to_completion(config.load(self.context))?;
        let builder = DefaultCredentialProvider::builder().with_profile(profile.name());
        let builder = match (profile.get("role_arn"), profile.get("credential_source")) {
            (Some(_), Some("Environment")) => builder,
            (Some(_), _) => builder.no_env(),
            (None, _) if profile.get("credential_process").is_some() => {
                return self.run_provider(ProcessCredentialProvider::new().with_profile(profile.name()));
            }
            (None, _) => builder.no_env().no_web_identity().no_process().no_ecs().no_imds(),
        };
        self.run_provider(builder.build())
    }

    fn assume_role(&self, role: &Role) -> Result<Option<Credential>> {
        let caller = role.caller.clone().map_or_else(|| self.load_default_chain(), Ok)?;
        self.register_secrets(&caller);
        let keys = StaticCredentialProvider::new(&caller.access_key_id, &caller.secret_access_key);
        let keys = caller.session_token.iter().fold(keys, |keys, token| keys.with_session_token(token));
        let request_signer = RequestSigner::new("sts", role.sts_region.as_deref().unwrap_or(GLOBAL_STS_REGION));
        let signer = Signer::new(self.context.clone(), keys, request_signer);
        let mut provider = AssumeRoleCredentialProvider::new(role.arn.clone(), signer)
            .with_role_session_name(role.session_name.clone());
        if let Some(external_id) = &role.external_id {
            provider = provider.with_external_id(external_id.clone());
        }
        if let Some(region) = &role.sts_region {
            provider = provider.with_region(region.clone()).with_regional_sts_endpoint();
        }
        self.run_provider(provider)
    }

    fn run_provider(&self, provider: impl ProvideCredential<Credential = Credential>) -> Result<Option<Credential>> {
        let credential = run_to_completion(provider.provide_credential(self.context))?;
        // An empty variable or profile key counts as unset.
        let Some(mut credential) = credential.filter(|credential| !credential.access_key_id.is_empty()) else {
            return Ok(None);
        };
        credential.session_token.take_if(|token| token.is_empty());
        self.register_secrets(&credential);
        match credential.is_valid_at(Timestamp::now()) {
            true => Ok(Some(credential)),
            false => Err(Error::credential_invalid("the credentials have expired, or the secret key is empty")),
        }
    }

    fn register_secrets(&self, credential: &Credential) {
        self.secrets.add(&credential.secret_access_key);
        if let Some(token) = &credential.session_token {
            self.secrets.add(token);
            // AWS quotes the signed query string when it rejects a signature.
            self.secrets.add(&String::from_iter(form_urlencoded::byte_serialize(token.as_bytes())));
        }
    }
}

fn prefix_error(source_name: &str, error: &Error) -> Error {
    Error::new(error.kind(), format!("{source_name}: {error}")).set_retryable(error.is_retryable())
}
