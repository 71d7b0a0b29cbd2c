//! The options that send a result or progress somewhere besides the terminal.

use std::fs;
use std::path::PathBuf;

use super::common::print_stderr;
use crate::error::{CommandError, ErrorCode};
use crate::output::html::Html;
use crate::output::metrics::MetricsEndpoint;
use crate::plan::Plan;

#[derive(clap::Args)]
pub struct HtmlOption {
    /// Also write it to this file, as one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

impl HtmlOption {
    pub fn write_page(&self, result: &impl Html, plan: &Plan) -> Result<(), CommandError> {
        let Some(path) = &self.html else { return Ok(()) };
        let refuse = |reason: String| {
            CommandError::usage(
                ErrorCode::BadHtmlFile,
                format!("cannot write the HTML file {}: {reason}", path.display()),
            )
            .with_next("set `--html` to a separate file, in a directory that exists")
        };
        if fs::canonicalize(path).is_ok_and(|page| fs::canonicalize(&plan.path).is_ok_and(|plan| plan == page)) {
            return Err(refuse("that is the plan".into()));
        }
        fs::write(path, result.build_page().render_html()).map_err(|error| refuse(error.to_string()))
    }
}

#[derive(clap::Args)]
pub struct MetricsOption {
    /// Serve Prometheus metrics at http://ADDR/metrics, such as 127.0.0.1:9464
    #[arg(long, value_name = "ADDR")]
    metrics: Option<String>,
}

impl MetricsOption {
    /// Call before anything is changed, so that a bad address costs nothing.
    pub fn serve_metrics(&self, labels: &[(&'static str, &str)]) -> Result<Option<MetricsEndpoint>, CommandError> {
        let Some(address) = &self.metrics else { return Ok(None) };
        let endpoint = MetricsEndpoint::serve(address, labels).map_err(|error| {
            CommandError::usage(ErrorCode::BadMetricsAddress, format!("cannot serve metrics at `{address}`: {error}"))
                .with_state("this command changed nothing")
                .with_next(
                    "set `--metrics` to a host and an unused port: 127.0.0.1:9464, or 0.0.0.0:9464 for every interface",
                )
        })?;
        print_stderr(&format!("metrics: http://{}/metrics\n", endpoint.address));
        Ok(Some(endpoint))
    }
}
