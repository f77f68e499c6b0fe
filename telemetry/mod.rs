//! Sets up logs, the same way for every process.

use std::{env, io, io::IsTerminal};

use tracing_subscriber::{
    filter::{LevelFilter, Targets},
    fmt,
    prelude::*,
};

/// rmcp logs whole messages and URLs, which may hold keys. Only its word on a tool that it leaves
/// out is wanted.
const QUIET_LIBRARIES: &str =
    "sqlx=error,rmcp=off,rmcp::transport::streamable_http_client[{tool}]=warn";

/// Sends logs to standard error, filtered by `TOOLGATE_LOG` (such as `debug` or `info,h2=trace`).
///
/// Does nothing if the program has a subscriber of its own.
pub fn init_logs() {
    let asked = env::var("TOOLGATE_LOG").ok().filter(|filter| !filter.is_empty());
    let parsed = asked.as_deref().map(parse_filter).transpose();
    let filter = parsed.as_ref().ok().cloned().flatten().unwrap_or_else(usual_filter);
    let colour = io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none();
    let output = fmt::layer().with_writer(io::stderr).with_ansi(colour).with_target(false);
    let _already_set = tracing_subscriber::registry().with(filter).with(output).try_init();
    if let Err(error) = parsed {
        tracing::warn!("TOOLGATE_LOG is ignored: {error}");
    }
}

/// The library takes a mistyped level for a module's name, which would silence everything.
fn parse_filter(text: &str) -> Result<Targets, String> {
    let is_word = |part: &&str| !part.contains(['=', ':']) && *part != "toolgate";
    match text.split(',').filter(is_word).find(|word| word.parse::<LevelFilter>().is_err()) {
        Some(word) => Err(format!("{word:?} is not off, error, warn, info, debug or trace")),
        None => format!("{QUIET_LIBRARIES},{text}")
            .parse::<Targets>()
            .map_err(|error| error.to_string()),
    }
}

fn usual_filter() -> Targets {
    parse_filter("info").unwrap_or_default()
}
