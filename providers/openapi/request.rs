//! Turns a call's arguments into its HTTP request. It does no I/O.

use std::collections::HashMap;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, header};
use serde_json::value::RawValue;
use url::Url;

use super::{
    credentials::Credential,
    operation::{BODY, Operation, Parameter, Place},
    path,
    style::{self, Pairs, encode},
};
use crate::common::text::quote;

pub(super) struct Request {
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Option<Bytes>,
}

pub(super) fn header_pair(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), String> {
    let pair = name.parse().ok().zip(HeaderValue::from_str(value).ok());
    pair.ok_or_else(|| format!("the header {} has a character that no header can", quote(name)))
}

impl Operation {
    /// `credentials` come with their values. `routes` are all of the API's methods and paths.
    pub(super) fn request(
        &self,
        base_url: &Url,
        arguments: &str,
        credentials: &[(&Credential, String)],
        routes: &[(Method, String)],
    ) -> Result<Request, String> {
        let arguments: HashMap<String, &RawValue> =
            serde_json::from_str(arguments).map_err(|_| "they are not a JSON object")?;
        let known = || {
            self.parameters.iter().map(|it| &*it.argument).chain(self.body.as_ref().map(|_| BODY))
        };
        if let Some(unknown) = arguments.keys().find(|name| !known().any(|it| it == *name)) {
            return Err(format!(
                "there is no argument {}. It takes [{}]",
                quote(unknown),
                Vec::from_iter(known()).join(", ")
            ));
        }
        let given = |name: &str| arguments.get(name).copied().filter(|it| it.get() != "null");
        let (template, fixed_query) = self.path.split_once('?').unwrap_or((&self.path, ""));
        let (mut in_path, mut query, mut cookies, mut headers) =
            (HashMap::new(), Pairs::default(), Pairs::of_cookies(), HeaderMap::new());
        for parameter in &self.parameters {
            let Parameter { name, argument, place, encoding, .. } = parameter;
            let value = match given(argument) {
                Some(value) => value,
                None if *place == Place::Path => return Err(format!("{argument} is missing")),
                None => continue,
            };
            let add = |pairs: &mut Pairs| {
                self.add_pairs(parameter, value, credentials, pairs)
                    .map_err(|why| format!("of {argument}, {why}"))
            };
            match place {
                Place::Path => {
                    let text = style::joined(name, value, *encoding, encode);
                    if !parameter.takes_slashes && path::has_slash(&text) {
                        return Err(format!(
                            "{argument} has a slash, which a server may read as the start of another path. \
                             If this API takes one there, its operator can give --allow-slashes"
                        ));
                    }
                    in_path.insert(&**name, text);
                }
                Place::Query => add(&mut query)?,
                Place::Cookie => add(&mut cookies)?,
                Place::Header => headers.extend([header_pair(
                    name,
                    &style::joined(name, value, *encoding, str::to_owned),
                )?]),
            }
        }
        let mut cookies = vec![cookies.join("; ")];
        let mut body = None;
        if let Some((form, value)) = self.body.as_ref().zip(given(BODY)) {
            let (content_type, bytes) =
                form.write(value).map_err(|why| format!("of the body, {why}"))?;
            headers.extend([header_pair("content-type", &content_type)?]);
            body = Some(bytes);
        } else if [Method::POST, Method::PUT, Method::PATCH].contains(&self.method) {
            headers.insert(header::CONTENT_LENGTH, 0.into());
        }
        headers.insert(header::ACCEPT, HeaderValue::from_static("application/json, */*;q=0.8"));
        for (Credential { place, name, .. }, value) in credentials {
            match place {
                Place::Query => query.push(name, encode(value))?,
                Place::Cookie => cookies.push(format!("{name}={value}")),
                _ if name.eq_ignore_ascii_case("cookie") => cookies.push(value.clone()),
                _ => headers.extend([header_pair(name, value)?]),
            }
        }
        cookies.retain(|it| !it.is_empty());
        if !cookies.is_empty() {
            headers.extend([header_pair("cookie", &cookies.join("; "))?]);
        }
        let value = |name: &str| in_path.get(name).cloned().unwrap_or_default();
        let others = routes.iter().filter(|it| it.0 == self.method).map(|it| &*it.1);
        let path = path::fill(template, value, others)?;
        let fixed_query = path::substitute(fixed_query, value);
        let mut query =
            vec![base_url.query().unwrap_or_default().into(), fixed_query, query.join("&")];
        query.retain(|it| !it.is_empty());
        let mut url = base_url.clone();
        url.set_path(&format!(
            "{}/{}",
            base_url.path().trim_end_matches('/'),
            path.strip_prefix('/').unwrap_or(&path)
        ));
        url.set_query((!query.is_empty()).then(|| query.join("&")).as_deref());
        Ok(Request { url, headers, body })
    }

    /// The fields of an object become parameters, so each must be one that is its own.
    fn add_pairs(
        &self,
        own: &Parameter,
        value: &RawValue,
        credentials: &[(&Credential, String)],
        pairs: &mut Pairs,
    ) -> Result<(), String> {
        let earlier = pairs.list.len();
        pairs.add(&own.name, value, own.encoding)?;
        let is_foreign = |name: &&String| {
            let is_own =
                name.strip_prefix(&own.name).is_some_and(|it| it.is_empty() || it.starts_with('['));
            let root = name.split('[').next().unwrap_or_default();
            !is_own
                && (own.fields.as_ref().is_some_and(|it| !it.contains(name))
                    || self
                        .parameters
                        .iter()
                        .any(|it| it.place == own.place && it.name.eq_ignore_ascii_case(root))
                    || credentials.iter().any(|it| it.0.is_for(own.place, root)))
        };
        match pairs.list[earlier..].iter().map(|it| &it.0).find(is_foreign) {
            Some(name) => Err(format!("the field {} is not one that it can have", quote(name))),
            None => Ok(()),
        }
    }
}
