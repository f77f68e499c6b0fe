//! Finds the charset that a response declares. Nothing is guessed: with none, it is UTF-8.

use dom_query::Document;
use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use mime::Mime;

/// The standard asks pages to declare within 1,024 bytes, and many are later than that.
const HEAD_BYTES: usize = 64 << 10;

/// A byte order mark outranks the header, and the header outranks the document.
pub(super) fn decode(body: &[u8], media_type: Option<&Mime>, is_html: bool) -> String {
    let in_document = || {
        let head = WINDOWS_1252.decode_without_bom_handling(&body[..body.len().min(HEAD_BYTES)]).0;
        let declared = is_html.then(|| in_meta(&head)).flatten().or_else(|| in_xml_prolog(&head));
        // What could be read as ASCII is not UTF-16, whatever it says.
        declared.map(Encoding::output_encoding)
    };
    let encoding = media_type.and_then(in_media_type).or_else(in_document).unwrap_or(UTF_8);
    encoding.decode(body).0.into_owned()
}

fn in_media_type(media_type: &Mime) -> Option<&'static Encoding> {
    Encoding::for_label(media_type.get_param(mime::CHARSET)?.as_str().as_bytes())
}

fn in_meta(head: &str) -> Option<&'static Encoding> {
    Document::from(head).select("meta").iter().find_map(|meta| match meta.attr("charset") {
        Some(label) => Encoding::for_label(label.as_bytes()),
        None if meta.attr("http-equiv")?.eq_ignore_ascii_case("content-type") => {
            in_media_type(&meta.attr("content")?.trim().parse().ok()?)
        }
        None => None,
    })
}

fn in_xml_prolog(head: &str) -> Option<&'static Encoding> {
    let (prolog, _) = head.strip_prefix("<?xml")?.split_once("?>")?;
    let label = prolog.split_once("encoding")?.1.split(['"', '\'']).nth(1)?;
    Encoding::for_label(label.as_bytes())
}
