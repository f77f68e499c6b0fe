//! Sends a call's request, and says exactly whether it may have arrived.

use std::sync::Arc;

use http::{Method, StatusCode};
use url::Url;

use super::{
    credentials::Credential,
    operation::{Operation, Place},
    request::Request,
    style::encode,
    transfer::{MAX_REDIRECTS, describe, read, redirect},
};
use crate::{
    common::mask::Mask,
    proto::{
        codes,
        v1::{ToolError, ToolResult},
    },
    providers::sdk::Context,
};

/// What all of an API's tools share.
pub(super) struct Shared {
    pub http: reqwest::Client,
    pub routes: Vec<(Method, String)>,
    pub max_response_bytes: usize,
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
        let (mut credentials, secret) =
            (Vec::new(), |name: &str| context.secret(name).ok().map(String::from));
        for credential in &self.credentials {
            credential.value.names().try_for_each(|it| context.secret(it).map(drop))?;
            let text = credential.text(secret);
            credentials.extend(text.map(|it| (credential, it)));
        }
        let request = operation.request(base_url, &arguments, &credentials, &shared.routes);
        let Request { mut url, headers, body } = request
            .map_err(|why| ToolError::invalid_args(format!("The request was not sent: {why}.")))?;
        let secrets = self.credentials.iter().flat_map(|it| it.secret_parts(secret));
        let mask = Mask::default()
            .with(secrets.flat_map(|it| [encode(&it), encode(&it).replace("%2F", "/"), it]));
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
                Some((next, _)) => {
                    (url, hops) = (next, hops + 1);
                    for (Credential { name, .. }, value) in
                        credentials.iter().filter(|it| it.0.place == Place::Query)
                    {
                        if !url.query_pairs().any(|it| it.0 == **name) {
                            url.query_pairs_mut().append_pair(name, value);
                        }
                    }
                }
                None => break response,
            }
        };
        let response = read(response, shared.max_response_bytes).await;
        Ok(response.into_result(method.is_idempotent(), &mask, &self.hint))
    }
}
