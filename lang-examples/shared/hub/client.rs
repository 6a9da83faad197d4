//! Asks the hub over HTTP. ureq takes proxies from the usual variables, and trusts the system's certificates.

use std::fs;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::http::header::{AUTHORIZATION, LOCATION};
use ureq::http::{Method, Request, Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::{hub_home, is_true, path_variable, variable};
use crate::{Result, quoted};

/// The hub needs three at most: for a renamed model, to the commit, and to its store of large files.
const MAX_REDIRECTS: usize = 10;
/// How long the server may be silent, unless `HF_HUB_DOWNLOAD_TIMEOUT` says otherwise. A mirror that has yet to
/// fetch a file itself can take longer than the Python library's 10 seconds.
const PATIENCE_S: u64 = 60;
/// What a file's name must not have as it is in a URL.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.');

pub struct Client {
    agent: Agent,
    endpoint: Uri,
    token: Option<String>,
}

impl Client {
    pub fn new() -> Result<Self> {
        let endpoint = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        let endpoint = (endpoint.parse::<Uri>().ok().filter(|uri| uri.scheme().is_some()))
            .ok_or("HF_ENDPOINT is no URL, such as https://huggingface.co")?;
        let seconds = variable("HF_HUB_DOWNLOAD_TIMEOUT").map_or(Ok(PATIENCE_S), |text| text.parse());
        let patience =
            Duration::from_secs(seconds.map_err(|_| "HF_HUB_DOWNLOAD_TIMEOUT is no whole number")?);
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds far faster than aws-lc"
        )]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .http_status_as_error(false)
            // A redirect's own headers name the commit and the blob, so `ask` follows them itself.
            .max_redirects(0)
            .timeout_connect(Some(patience))
            .timeout_per_read(Some(patience));
        Ok(Self { agent: config.build().into(), endpoint, token: token()? })
    }

    pub fn url(&self, model: &str, revision: &str, file: &str) -> Result<Uri> {
        let (endpoint, file) = (self.endpoint.to_string(), utf8_percent_encode(file, RESERVED));
        Ok(format!("{}/{model}/resolve/{revision}/{file}", endpoint.trim_end_matches('/')).parse()?)
    }

    /// Follows redirects, up to the first response that is none or that `is_enough`.
    pub fn ask(
        &self,
        method: Method,
        mut url: Uri,
        is_enough: impl Fn(&Response<Body>) -> bool,
    ) -> Result<Response<Body>> {
        for _ in 0..=MAX_REDIRECTS {
            let mut request = Request::builder().method(&method).uri(&url);
            // Large files lie on other hosts, which must not see the token.
            if let Some(token) = self.token.as_ref().filter(|_| origin(&url) == origin(&self.endpoint)) {
                request = request.header(AUTHORIZATION, format!("Bearer {token}"));
            }
            let response = self.agent.run(request.body(())?).map_err(|error| {
                let host = url.host().unwrap_or_default();
                format!("{host} cannot be reached ({error}); HF_HUB_OFFLINE=1 uses the cache alone")
            })?;
            if !response.status().is_redirection() || is_enough(&response) {
                return Ok(response);
            }
            let location = header(&response, LOCATION.as_str()).ok_or("a redirect has no location")?;
            url = match location.starts_with('/') {
                true => format!("{}{location}", origin(&url)).parse()?,
                false => location.parse()?,
            };
        }
        Err("the server redirects without end".into())
    }
}

pub fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// The scheme, the host and the port.
fn origin(url: &Uri) -> String {
    format!("{}://{}", url.scheme_str().unwrap_or_default(), url.authority().map_or("", |it| it.as_str()))
}

/// The token in a variable, or else the one that `hf auth login` stored.
fn token() -> Result<Option<String>> {
    if is_true(variable("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
        return Ok(None);
    }
    let text = match variable("HF_TOKEN").or_else(|| variable("HUGGING_FACE_HUB_TOKEN")) {
        Some(text) => text,
        None => {
            let default = || hub_home().map(|home| home.join("token"));
            let path = path_variable("HF_TOKEN_PATH").map_or_else(default, Ok)?;
            match fs::read_to_string(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
                read => read.map_err(|error| format!("{}: {error}", quoted(&path)))?,
            }
        }
    };
    Ok(Some(text.trim_start_matches('\u{feff}').trim().to_owned()).filter(|token| !token.is_empty()))
}
