//! Announces a new request to `approvals.webhook`, signed as Standard Webhooks has it.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use aws_lc_rs::hmac;
use backon::{BackoffBuilder, ExponentialBuilder};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::header::CONTENT_TYPE;
use serde_json::json;
use tokio::{sync::Semaphore, time::sleep};
use tracing::warn;

use super::Approvals;
use crate::{
    common::text::with_causes,
    gateway::{auth::Policy, db::now},
    proto::v1::Approval,
};

const SECRET_PREFIX: &str = "whsec_";
const MAX_UNDELIVERED: usize = 4096;
const MAX_AT_ONCE: usize = 16;
const TIMEOUT: Duration = Duration::from_secs(10);
const RETRIES: ExponentialBuilder = ExponentialBuilder::new().with_factor(3.0).with_max_times(5);

pub(super) struct Webhook {
    /// Making one reads the system's certificates.
    client: OnceLock<reqwest::Result<reqwest::Client>>,
    undelivered: Arc<Semaphore>,
    sending: Semaphore,
}

impl Default for Webhook {
    fn default() -> Self {
        Self {
            client: OnceLock::new(),
            undelivered: Semaphore::new(MAX_UNDELIVERED).into(),
            sending: Semaphore::new(MAX_AT_ONCE),
        }
    }
}

impl Approvals {
    /// As the receiver is to be given it.
    pub fn webhook_secret(&self) -> String {
        let derived = || {
            format!(
                "{SECRET_PREFIX}{}",
                BASE64_STANDARD.encode(self.authority.signer.derive("webhook"))
            )
        };
        self.authority.policy().approvals.webhook_secret.clone().map_or_else(derived, |it| it.0)
    }

    /// It holds no argument, since it leaves the gateway. The link shows them to an approver.
    pub(super) fn announce(self: &Arc<Self>, approval: &Approval, policy: &Policy) {
        let Some(url) = policy.approvals.webhook.clone() else { return };
        let (approvals, id) = (self.clone(), approval.id.clone());
        let Ok(place) = self.webhook.undelivered.clone().try_acquire_owned() else {
            return warn!("the request {id} is not announced, since the webhook is too far behind");
        };
        let time = |time: Option<prost_types::Timestamp>| time.map(|it| it.to_string());
        let body = json!({
            "type": "approval.requested",
            "timestamp": time(approval.request_time),
            "data": {
                "id": id, "subject": approval.subject, "display_name": approval.display_name,
                "workspace": approval.workspace, "tool": approval.tool, "rules": approval.rules,
                "expire_time": time(approval.expire_time),
                "url": format!("{}/#approval-{id}", policy.console_url),
            },
        });
        self.shutdown.spawn_until_closing(async move {
            let (_place, body, mut waits) = (place, body.to_string(), RETRIES.build());
            while let Err(why) =
                approvals.webhook.send(&url.0, &approvals.webhook_secret(), &id, &body).await
            {
                let Some(wait) = waits.next() else {
                    return warn!(
                        "the request {id} could not be announced to approvals.webhook: {why}"
                    );
                };
                warn!("approvals.webhook failed, and is tried again in {wait:?}: {why}");
                sleep(wait).await;
            }
        });
    }
}

impl Webhook {
    /// The error leaves out the URL, which is often a secret.
    async fn send(&self, url: &str, secret: &str, id: &str, body: &str) -> Result<(), String> {
        let _turn = self.sending.acquire().await;
        let new = || {
            reqwest::Client::builder()
                .timeout(TIMEOUT)
                .redirect(reqwest::redirect::Policy::none())
                .build()
        };
        let client = self.client.get_or_init(new).as_ref().map_err(|it| with_causes(it))?;
        let sent = now() / 1000;
        let request = client
            .post(url)
            .header(CONTENT_TYPE, "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", sent)
            .header("webhook-signature", signature(secret, &format!("{id}.{sent}.{body}")))
            .body(body.to_owned());
        let status = request.send().await.map_err(|it| with_causes(&it.without_url()))?.status();
        status.is_success().then_some(()).ok_or_else(|| format!("it answers {status}"))
    }
}

fn signature(secret: &str, content: &str) -> String {
    let decoded = secret.strip_prefix(SECRET_PREFIX).and_then(|it| BASE64_STANDARD.decode(it).ok());
    let key = hmac::Key::new(hmac::HMAC_SHA256, decoded.as_deref().unwrap_or(secret.as_bytes()));
    format!("v1,{}", BASE64_STANDARD.encode(hmac::sign(&key, content.as_bytes())))
}
