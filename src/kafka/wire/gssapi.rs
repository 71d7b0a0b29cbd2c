//! SASL GSSAPI (RFC 4752) without a security layer.
//!
//! `rsasl`'s implementation requests every context flag, and so would delegate the user's ticket to the broker.

use libgssapi::context::{ClientCtx, CtxFlags, SecurityContext};
use libgssapi::name::Name;
use libgssapi::oid::{GSS_MECH_KRB5, GSS_NT_HOSTBASED_SERVICE};

use super::sasl::{Exchange, Step};
use crate::kafka::config::KerberosConfig;

const NO_SECURITY_LAYER: u8 = 1;

pub struct Gssapi {
    context: ClientCtx,
    /// A ticket that is still cached may work without `kinit`, so this is reported only with another error.
    kinit_error: Option<String>,
}

impl Gssapi {
    pub fn start(config: &KerberosConfig, host: &str) -> Result<Self, String> {
        let kinit_error = config.refresh_ticket().err();
        let service = format!("{}@{host}", config.service_name);
        let name = Name::new(service.as_bytes(), Some(GSS_NT_HOSTBASED_SERVICE)).map_err(|error| error.to_string())?;
        let flags = CtxFlags::GSS_C_MUTUAL_FLAG | CtxFlags::GSS_C_INTEG_FLAG | CtxFlags::GSS_C_SEQUENCE_FLAG;
        Ok(Self { context: ClientCtx::new(None, name, flags, Some(GSS_MECH_KRB5)), kinit_error })
    }

    fn advance_context(&mut self, challenge: Option<&[u8]>) -> Result<Step, Box<dyn std::error::Error>> {
        if !self.context.is_complete() {
            let token = self.context.step(challenge, None)?;
            return Ok(Step { message: Some(token.map(|token| token.to_vec()).unwrap_or_default()), is_last: false });
        }
        match *self.context.unwrap(challenge.unwrap_or_default())? {
            [layers, _, _, _] if layers & NO_SECURITY_LAYER != 0 => {
                let security_layer_token = self.context.wrap(false, &[NO_SECURITY_LAYER, 0, 0, 0])?;
                Ok(Step { message: Some(security_layer_token.to_vec()), is_last: true })
            }
            _ => Err("the broker requires a GSSAPI security layer".into()),
        }
    }
}

impl Exchange for Gssapi {
    fn respond(&mut self, challenge: Option<&[u8]>) -> Result<Step, String> {
        self.advance_context(challenge).map_err(|error| match &self.kinit_error {
            Some(kinit_error) => format!("{error}; {kinit_error}"),
            None => error.to_string(),
        })
    }
}
