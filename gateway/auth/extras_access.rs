//! Which of a bundle's prompts, resources and instructions a caller may have.
//!
//! Allow and deny lists were written about tools. A server's resources often hold what its tools
//! would give, so who is kept from one tool gets them only by their very name. No wildcard will
//! do: `db__*` beside a denial of `db__read_secret` was never meant to grant `db__resources`.

use super::restriction::Restriction;

pub(in crate::gateway) struct ExtrasAccess<'a> {
    /// Each with whether it lets all of the bundle's tools through. Each is judged alone, so that
    /// a header cannot name what a key has left out.
    layers: Vec<(&'a Restriction, bool)>,
    has_tools: bool,
}

impl<'a> ExtrasAccess<'a> {
    pub(super) fn new(layers: impl Iterator<Item = &'a Restriction>, tools: &[String]) -> Self {
        let layers = layers.filter(|it| !it.is_none());
        let layers = layers.map(|layer| (layer, tools.iter().all(|it| layer.passes(it)))).collect();
        Self { layers, has_tools: !tools.is_empty() }
    }

    /// `name` is a prompt's, or `SERVER__resources`.
    pub fn allows(&self, name: &str) -> bool {
        self.layers.iter().all(|&(layer, passes_tools)| {
            layer.denial(name).is_none()
                && (passes_tools && (self.has_tools || layer.allows(name))
                    || layer.spells_out(name))
        })
    }

    /// They speak of all the tools. With no tool to go by, they go with the resources.
    pub fn allows_instructions(&self, resources: &str) -> bool {
        self.layers.iter().all(|it| it.1) && (self.has_tools || self.allows(resources))
    }
}

#[cfg(test)]
mod tests {
    use super::{super::restriction::globs, *};

    fn layer(allow: &str, deny: &str) -> Restriction {
        let list = |text: &str| globs(text.split(',')).unwrap();
        Restriction {
            allow: (!allow.is_empty()).then(|| list(allow)),
            deny: list(deny),
            source: "",
        }
    }

    #[test]
    fn who_is_kept_from_a_tool_gets_only_what_is_spelled_out() {
        let both = ["db__read", "db__drop"].map(String::from);
        for (layers, tools, expected) in [
            (vec![], &both[..], [true, true, true]),
            (vec![layer("db__read,db__drop", "")], &both, [true, true, true]),
            (vec![layer("", "db__resources")], &both, [true, false, true]),
            (vec![layer("db__*", "db__drop")], &both, [false, false, false]),
            (vec![layer("db__re*", "")], &both, [false, false, false]),
            (vec![layer("db__read,db__plan", "")], &both, [true, false, false]),
            (vec![layer("db__resources", "")], &both, [false, true, false]),
            (vec![layer("", "db__drop"), layer("db__resources", "")], &both, [false, false, false]),
            (vec![layer("git__*", "")], &[], [false, false, false]),
            (vec![layer("db__*", "")], &[], [true, true, true]),
        ] {
            let access = ExtrasAccess::new(layers.iter(), tools);
            let resources = "db__resources";
            let got = [
                access.allows("db__plan"),
                access.allows(resources),
                access.allows_instructions(resources),
            ];
            assert_eq!(got, expected, "{layers:?} with {tools:?}");
        }
    }
}
