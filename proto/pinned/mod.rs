//! The three tools that the gateway itself defines.
//!
//! Their schemas are files rather than derived, so that no library upgrade can change a byte of
//! a listing. Editing one changes the tool's digest and empties every agent's prompt cache.

use super::{
    codes,
    v1::{Hints, Tool},
};

/// A tool that is always listed, and refuses with a code while nothing serves it.
#[derive(Debug)]
pub struct Pinned {
    /// The tool's name.
    pub name: &'static str,
    /// The code of a call that finds no backend.
    pub unavailable_code: &'static str,
    /// The `toolgate provide` kind that serves it.
    pub provider: &'static str,
    /// What that command needs besides, with a space before it.
    needs: &'static str,
    title: &'static str,
    description: &'static str,
    input_schema: &'static str,
    output_schema: &'static str,
    open_world: bool,
}

/// Code navigation.
pub const LSP: Pinned = Pinned {
    name: "lsp",
    unavailable_code: codes::LSP_UNAVAILABLE,
    provider: "lsp",
    needs: "",
    title: "Navigate code",
    description: "Ask a language server about the project's code as it is on disk now. \
        definition, references, implementation and hover need line and character. \
        document_symbols and diagnostics need only path. workspace_symbols needs query; its \
        path is a file, whose language is searched, or a folder. Lines and characters count \
        from 1, in arguments and results. At most 200 results are returned.",
    input_schema: include_str!("lsp.input.json"),
    output_schema: include_str!("lsp.output.json"),
    open_world: false,
};

/// Reading a page.
pub const WEB_FETCH: Pinned = Pinned {
    name: "web_fetch",
    unavailable_code: codes::WEB_UNAVAILABLE,
    provider: "web",
    needs: "",
    title: "Fetch a web page",
    description: "Fetch an http or https URL. A web page comes back as its main content in \
        Markdown; other text comes back as it is. The result gives the HTTP status, whatever it \
        is. Up to 40,000 characters are returned at a time: continue with offset.",
    input_schema: include_str!("web_fetch.input.json"),
    output_schema: include_str!("web_fetch.output.json"),
    open_world: true,
};

/// Searching the web.
pub const WEB_SEARCH: Pinned = Pinned {
    name: "web_search",
    unavailable_code: codes::WEB_UNAVAILABLE,
    provider: "web",
    needs: " and --searxng URL, --brave or --tavily. For `toolgate dev`, restart it with \
        TOOLGATE_SEARXNG=URL, or with TOOLGATE_BRAVE=1 and BRAVE_API_KEY, or with TOOLGATE_TAVILY=1 \
        and TAVILY_API_KEY",
    title: "Search the web",
    description: "Search the web. Each result has a title, a URL and a snippet.",
    input_schema: include_str!("web_search.input.json"),
    output_schema: include_str!("web_search.output.json"),
    open_world: true,
};

/// All three, sorted by name.
pub const ALL: [&Pinned; 3] = [&LSP, &WEB_FETCH, &WEB_SEARCH];

impl Pinned {
    /// How an operator gives it a backend.
    pub fn command(&self) -> String {
        format!("`toolgate provide {}`{}", self.provider, self.needs)
    }

    /// The definition, without its digest.
    pub fn tool(&self) -> Tool {
        Tool {
            name: self.name.into(),
            title: self.title.into(),
            description: self.description.into(),
            input_schema_json: self.input_schema.into(),
            output_schema_json: self.output_schema.into(),
            hints: Some(Hints {
                read_only: Some(true),
                idempotent: Some(true),
                destructive: Some(false),
                open_world: Some(self.open_world),
            }),
            ..Tool::default()
        }
    }
}
