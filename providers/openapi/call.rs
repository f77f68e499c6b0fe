//! Sends a call's request, and says exactly whether it may have arrived.

use std::{sync::Arc, time::Duration};

use http::{Method, StatusCode, header};
use url::Url;

use super::{credentials::Credential, operation::Operation, request::Request, response::Response};
use crate::{
    common::{mask::Mask, text::with_causes},
    proto::{
        codes,
        v1::{ToolError, ToolResult},
    },
    providers::sdk::Context,
};

const MAX_REDIRECTS: usize = 5;

/// What all of an API's tools share.
pub(super) struct Shared {
    pub http: reqwest::Client,
    pub routes: Vec<(Method, String)>,
    pub max_response_bytes: usize,
}

pub(super) fn client() -> Result<reqwest::Client, String> {
    let client = reqwest::Client::builder()
        .user_agent(concat!("toolgate/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(Duration::from_secs(10))
        // Less than servers keep one. A request that crossed its closing would count as maybe received.
        .pool_idle_timeout(Duration::from_secs(1));
    client.build().map_err(|it| format!("cannot set up HTTPS: {}", with_causes(&it)))
}

/// Where a redirect leads, and whether that is at the same scheme, host and port.
pub(super) fn redirect(response: &reqwest::Response) -> Option<(Url, bool)> {
    let location =
        response.headers().get(header::LOCATION).filter(|_| response.status().is_redirection())?;
    let next = response.url().join(location.to_str().ok()?).ok()?;
    let is_same_origin = next.origin() == response.url().origin();
    Some((next, is_same_origin))
}

pub(super) fn describe(error: reqwest::Error) -> String {
    with_causes(&error.without_url())
}

/// Reads at most `most` bytes of its body.
pub(super) async fn read(mut response: reqwest::Response, most: usize) -> Response {
    let mut body = Vec::new();
    let cut = loop {
        match response.chunk().await {
            Ok(None) => break None,
            Ok(Some(chunk)) => body.extend(chunk),
            Err(error) => break Some(describe(error)),
        }
        if body.len() > most {
            body.truncate(most);
            break Some(format!("it is over {most} bytes, so ask for less"));
        }
    };
    Response { status: response.status(), headers: response.headers().clone(), body, cut }
}

pub(super) struct ApiTool {
    pub shared: Arc<Shared>,
    pub operation: Operation,
    pub base_url: Url,
    pub credentials: Vec<Credential>,
    /// What to do about a 401.
    pub hint: String,
}

impl ApiTool {
    pub(super) async fn call(
        self: Arc<Self>,
        arguments: String,
        context: Context,
    ) -> Result<ToolResult, ToolError> {
        let Self { shared, operation, base_url, .. } = &*self;
        let mut credentials = Vec::new();
        for credential in &self.credentials {
            credential.value.names().try_for_each(|it| context.secret(it).map(drop))?;
            let text = credential.text(|it| context.secret(it).ok().map(String::from));
            credentials.extend(text.map(|it| (credential, it)));
        }
        let request = operation.request(base_url, &arguments, &credentials, &shared.routes);
        let Request { mut url, headers, body } = request
            .map_err(|why| ToolError::invalid_args(format!("The request was not sent: {why}.")))?;
        let secret = credentials.iter().filter(|it| it.0.is_secret());
        let words = secret.filter_map(|it| it.1.rsplit(' ').next());
        let mask = Mask::default().with(words.flat_map(|it| [it.into(), super::style::encode(it)]));
        let (method, mut hops) = (&operation.method, 0);
        let response = loop {
            let request = shared.http.request(method.clone(), url).headers(headers.clone());
            let sent = body.iter().fold(request, |it, body| it.body(body.clone())).send().await;
            let response = match sent {
                Ok(response) => response,
                Err(error) if hops == 0 && (error.is_connect() || error.is_builder()) => {
                    let message = format!(
                        "The API cannot be reached: {}. The call did not run.",
                        describe(error)
                    );
                    return Err(context.decline(
                        ToolError::new(codes::PROVIDER_UNAVAILABLE, message).with_retryable(true),
                    ));
                }
                Err(error) => {
                    let message = format!(
                        "The API gave no answer: {}. The request may have had its effect.",
                        describe(error)
                    );
                    return Err(ToolError::new(codes::OUTCOME_UNKNOWN, message)
                        .with_retryable(method.is_idempotent()));
                }
            };
            // After any other, a request that changes something may have done so already.
            let is_to_repeat = method.is_safe()
                || matches!(
                    response.status(),
                    StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT
                );
            match redirect(&response).filter(|it| it.1 && is_to_repeat && hops < MAX_REDIRECTS) {
                Some((next, _)) => (url, hops) = (next, hops + 1),
                None => break response,
            }
        };
        let response = read(response, shared.max_response_bytes).await;
        Ok(response.into_result(method.is_idempotent(), &mask, &self.hint))
    }
}
