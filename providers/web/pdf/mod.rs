//! Turns a PDF into text. It is handed the bytes, and knows nothing of the network.

mod damage;
mod extract;
mod layout;

use serde::{Deserialize, Serialize};

pub(super) use self::extract::extract;
use super::page::Page;

/// A PDF's index is at its end, so a part of one is of no use.
pub(super) const MAX_BYTES: usize = 50_000_000;

/// What is known so far. Reading may be stopped after any of these.
#[derive(Serialize, Deserialize)]
pub(super) enum PdfEvent {
    Opened {
        title: String,
        pages: usize,
        has_all_pages: bool,
    },
    Encrypted,
    Invalid,
    Page {
        /// Empty for a picture or a blank page.
        text: String,
        is_whole: bool,
    },
}

/// Why a PDF gives no text. Each continues the sentence "URL is a PDF that".
#[derive(Debug, thiserror::Error)]
pub(super) enum PdfError {
    #[error("is encrypted, and cannot be opened without its password")]
    Encrypted,
    #[error("is damaged, and cannot be read")]
    Invalid,
    #[error("has no text that can be read. It may be a scan, and web_fetch does no OCR")]
    NoText,
    #[error("is over {} MB", MAX_BYTES / 1_000_000)]
    TooLarge,
    #[error("takes more time or memory to read than is allowed")]
    TooCostly,
}

/// Whatever the server calls it: PDFs are often sent as plain bytes.
pub(super) fn is_pdf(content_type: &str, body: &[u8]) -> bool {
    let has_header = || body.windows(5).take(1024).any(|it| it == b"%PDF-");
    body.starts_with(b"%PDF-") || content_type == "application/pdf" && has_header()
}

pub(super) fn assemble(reports: Vec<PdfEvent>) -> Result<Page, PdfError> {
    let (title, total, has_all_pages) = match reports.first() {
        Some(PdfEvent::Opened { title, pages, has_all_pages }) => {
            (title.clone(), *pages, *has_all_pages)
        }
        Some(PdfEvent::Encrypted) => return Err(PdfError::Encrypted),
        Some(_) => return Err(PdfError::Invalid),
        None => return Err(PdfError::TooCostly),
    };
    let pages = Vec::from_iter(reports.iter().filter_map(|report| match report {
        PdfEvent::Page { text, is_whole } => Some((text.as_str(), *is_whole)),
        _ => None,
    }));
    if pages.iter().all(|(text, _)| text.is_empty()) {
        let is_whole = has_all_pages && total > 0 && pages.iter().all(|&(_, is_whole)| is_whole);
        return Err(match is_whole {
            _ if pages.len() < total => PdfError::TooCostly,
            true => PdfError::NoText,
            false => PdfError::Invalid,
        });
    }
    let mut parts = Vec::from_iter(pages.iter().zip(1..).map(|(page, number)| match page {
        ("", true) => format!("[Page {number} of {total} has no text.]"),
        ("", false) => format!("[Page {number} of {total} is damaged, and cannot be read.]"),
        (text, true) => format!("[Page {number} of {total}]\n{text}"),
        (text, false) => {
            format!(
                "[Page {number} of {total} is damaged, so text may be missing or wrong.]\n{text}"
            )
        }
    }));
    if !has_all_pages {
        let notice =
            "[The PDF is damaged. Pages may be missing, and only those found are numbered.]";
        parts.insert(0, notice.into());
    }
    if pages.len() < total {
        parts.push(format!(
            "[From page {} of {total} on, the PDF takes more time or memory to read than is allowed.]",
            pages.len() + 1
        ));
    }
    Ok(Page { title, markdown: parts.join("\n\n") })
}
