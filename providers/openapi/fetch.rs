//! Gets a document's files, from disk or over HTTP.

use std::{fs::File, io::Read, time::Duration};

use http::StatusCode;
use url::Url;

use super::{
    document::MAX_BYTES,
    transfer::{MAX_REDIRECTS, describe, read, redirect},
};

const TIMEOUT: Duration = Duration::from_secs(60);

pub(super) fn from_disk(url: &Url) -> Result<Vec<u8>, String> {
    let (path, mut bytes) = (url.to_file_path().map_err(|()| "it is no path")?, Vec::new());
    let reading =
        File::open(path).and_then(|it| it.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
    match reading.map_err(|it| format!("it cannot be read: {it}"))? <= MAX_BYTES {
        true => Ok(bytes),
        false => Err(format!("it is over {MAX_BYTES} bytes")),
    }
}

/// Also gives the URL at which it was found. The headers go only to the origin of `api`.
pub(super) async fn over_http(
    http: &reqwest::Client,
    url: &Url,
    (api, headers): (Option<&Url>, &[(String, String)]),
) -> Result<(Vec<u8>, Url), String> {
    let mut url = url.clone();
    for _ in 0..=MAX_REDIRECTS {
        let own = headers.iter().filter(|_| api.is_some_and(|it| it.origin() == url.origin()));
        let request = own.fold(http.get(url.clone()), |it, (name, value)| it.header(name, value));
        let response = request
            .timeout(TIMEOUT)
            .send()
            .await
            .map_err(|it| format!("it cannot be fetched: {}", describe(it)))?;
        if let Some((next, _)) = redirect(&response) {
            url = next;
            continue;
        }
        let response = read(response, MAX_BYTES).await;
        return match (response.status, response.cut) {
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) if api.is_none() => Err(format!(
                "its server answers HTTP {}. It is sent the headers only if the base URL is given, and is at that server",
                response.status
            )),
            (status, _) if !status.is_success() => Err(format!("its server answers HTTP {status}")),
            (_, Some(why)) => Err(format!("it cannot be fetched: {why}")),
            (_, None) => Ok((response.body, url)),
        };
    }
    Err("it is redirected too often".into())
}
