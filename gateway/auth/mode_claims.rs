//! How a token spells its mode. To a node that knows no search mode that reads as direct, which
//! gives the same tools.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::gateway::config::Mode;

#[derive(Serialize, Deserialize)]
struct Claims {
    code_mode: Option<bool>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    search_mode: bool,
}

pub(super) fn serialize<S: Serializer>(mode: &Option<Mode>, to: S) -> Result<S::Ok, S::Error> {
    let code_mode = mode.map(|it| it == Mode::Code);
    Claims { code_mode, search_mode: *mode == Some(Mode::Search) }.serialize(to)
}

pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Mode>, D::Error> {
    let Claims { code_mode, search_mode } = Claims::deserialize(from)?;
    let other = if search_mode { Mode::Search } else { Mode::Direct };
    Ok(code_mode.map(|is_code| if is_code { Mode::Code } else { other }))
}
