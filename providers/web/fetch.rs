//! `web_fetch`.

use std::{sync::Arc, time::Duration};

use http::{StatusCode, header::CONTENT_TYPE};
use mime::Mime;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use url::Url;

use super::{
    Config, charset,
    download::{self, Downloader},
    page,
};
use crate::{
    proto::text::{abridge, quote},
    providers::{
        blocking::Workers,
        sdk::{Context, Output, Structured, ToolError, ToolResult},
    },
};

const TIME_LIMIT: Duration = Duration::from_secs(30);
const PAGE_CHARACTERS: usize = 40_000;
const CONVERTERS: usize = 4;

#[derive(Deserialize)]
pub(super) struct Arguments {
    url: String,
    #[serde(default)]
    offset: usize,
}

#[derive(Default, Serialize, schemars::JsonSchema)]
struct Fetched {
    url: String,
    status: u16,
    content_type: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    title: String,
    content: String,
    total_characters: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_offset: Option<usize>,
    download_cut: bool,
}

pub(super) struct Fetcher {
    downloader: Downloader,
    converters: Workers,
}

impl Fetcher {
    pub(super) fn new(config: &Config) -> reqwest::Result<Self> {
        Ok(Self { downloader: Downloader::new(config)?, converters: Workers::new(CONVERTERS) })
    }

    pub(super) async fn run(
        self: Arc<Self>,
        arguments: Arguments,
        context: Context,
    ) -> Result<ToolResult, ToolError> {
        let fetched = timeout(TIME_LIMIT, self.fetch(&arguments.url, context)).await;
        let fetched = fetched.unwrap_or_else(|_| Err(timed_out(&arguments.url)))?;
        Ok(present(fetched, &arguments)?.into_result())
    }

    async fn fetch(&self, asked: &str, context: Context) -> Result<Fetched, ToolError> {
        let mut response = self.downloader.get(asked).await?;
        let (url, status) = (response.url().clone(), response.status());
        let declared = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let media_type = declared.and_then(media_type);
        let content_type = media_type.as_ref().map_or("", Mime::essence_str).to_owned();
        let mut fetched = Fetched {
            url: url.to_string(),
            status: status.as_u16(),
            content_type,
            ..Fetched::default()
        };

        let mut text = None;
        if !media_type.as_ref().is_some_and(is_never_text) {
            let body = download::read_capped(&mut response).await;
            let (body, cut) = body.map_err(|error| download::failed(&url, error))?;
            fetched.download_cut = cut;
            let convert = move || to_text(&body, media_type.as_ref(), &url, &context);
            text = self.converters.run(convert).await;
        }
        match text {
            Some(page) => (fetched.title, fetched.content) = (page.title, page.markdown),
            // The status is the news then, whatever came with it.
            None if !status.is_success() => {}
            None => {
                let kind = quote(&fetched.content_type);
                let message = format!("{} is not text: its content type is {kind}.", quote(asked));
                return Err(ToolError::new("WEB_NOT_TEXT", message));
            }
        }
        Ok(fetched)
    }
}

fn media_type(header: &str) -> Option<Mime> {
    // A malformed parameter does not take the type with it.
    header.parse().ok().or_else(|| header.split(';').next()?.trim().parse().ok())
}

fn is_never_text(media_type: &Mime) -> bool {
    let family = [mime::IMAGE, mime::AUDIO, mime::VIDEO, mime::FONT].contains(&media_type.type_());
    family && media_type.suffix() != Some(mime::XML) || media_type.subtype() == mime::PDF
}

/// None if the body is binary, or the call is over.
fn to_text(
    body: &[u8],
    media_type: Option<&Mime>,
    url: &Url,
    context: &Context,
) -> Option<page::Page> {
    let is_html = match media_type.map(Mime::essence_str) {
        Some(essence) => ["text/html", "application/xhtml+xml"].contains(&essence),
        None => [&b"<!doctype html"[..], b"<html"].iter().any(|opening| {
            body.trim_ascii_start()
                .get(..opening.len())
                .is_some_and(|it| it.eq_ignore_ascii_case(opening))
        }),
    };
    let text = charset::decode(body, media_type, is_html);
    match is_html {
        true => page::read(&text, url, || context.is_cancelled()),
        false => {
            (!text.contains('\0')).then_some(page::Page { title: String::new(), markdown: text })
        }
    }
}

fn present(mut fetched: Fetched, arguments: &Arguments) -> Result<Structured<Fetched>, ToolError> {
    let (offset, total) = (arguments.offset, fetched.content.chars().count());
    if offset > 0 && offset >= total {
        let message =
            format!("The content has {total} characters, so offset {offset} is past its end.");
        return Err(ToolError::new("WEB_OUT_OF_RANGE", message));
    }
    fetched.content = fetched.content.chars().skip(offset).take(PAGE_CHARACTERS).collect();
    fetched.title = abridge(&fetched.title, 500).into_owned();
    fetched.total_characters = total;
    fetched.next_offset = Some(offset + PAGE_CHARACTERS).filter(|&next| next < total);

    let mut parts = Vec::new();
    let was_redirected = Url::parse(arguments.url.trim()).is_ok_and(|asked| {
        asked[..url::Position::AfterQuery] != *fetched.url.split('#').next().unwrap_or_default()
    });
    if fetched.status != 200 || was_redirected {
        let status = StatusCode::from_u16(fetched.status).unwrap_or_default();
        parts.push(format!("[HTTP {status} from {}]", abridge(&fetched.url, 2000)));
    }
    parts.push(if total == 0 { "[There is no text.]".into() } else { fetched.content.clone() });
    if let Some(next) = fetched.next_offset {
        parts.push(format!(
            "[Characters {offset} to {next} of {total}. Continue with offset {next}.]"
        ));
    }
    if fetched.download_cut {
        parts.push("[The response is over 5 MB, and only that much of it can be read.]".into());
    }
    Ok(Structured { text: parts.join("\n\n"), value: fetched })
}

fn timed_out(url: &str) -> ToolError {
    let message = format!("{} could not be fetched and read within {TIME_LIMIT:?}.", quote(url));
    ToolError::new("WEB_TIMEOUT", message).with_retryable(true)
}
