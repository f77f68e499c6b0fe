//! Which of a server's tools are offered.

/// Lists of rules. In each, the last rule that matches a tool decides, and every list must allow it.
#[derive(Debug, Clone, Default, PartialEq)]
pub(in crate::providers) struct ToolFilter {
    lists: Vec<Vec<Rule>>,
    /// The patterns in the server's own entry, each of which should match a tool.
    pub named: Vec<String>,
}

#[derive(Debug, Clone, PartialEq)]
struct Rule {
    /// With `*` and `?`.
    pattern: String,
    allows: bool,
}

impl ToolFilter {
    /// Adds a list whose patterns are for a tool's name with `prefix` before it.
    ///
    /// It keeps only what bears on this server, so that a rule for another leaves it equal.
    pub(in crate::providers) fn add<'a>(
        &mut self,
        prefix: &str,
        rules: impl IntoIterator<Item = (&'a str, bool)>,
    ) {
        let rules = rules.into_iter().flat_map(|(pattern, allows)| {
            remainders(pattern, prefix)
                .into_iter()
                .map(move |it| Rule { pattern: it.into(), allows })
        });
        let rules = Vec::from_iter(rules.skip_while(|it| it.allows));
        if !rules.is_empty() {
            self.lists.push(rules);
        }
    }

    pub(in crate::providers) fn allows_tool(&self, tool: &str) -> bool {
        self.allows_any_of(&[tool.into()])
    }

    /// For a tool that has several names. A rule applies if it matches any of them.
    pub(in crate::providers) fn allows_any_of(&self, names: &[String]) -> bool {
        // Clients match their deny lists against the name that they show the model.
        let shown =
            Vec::from_iter(names.iter().map(|it| sanitized(it)).filter(|it| !names.contains(it)));
        let applies = |rule: &&Rule| {
            let mut all = names.iter().chain(shown.iter().filter(|_| !rule.allows));
            all.any(|it| matches(&rule.pattern, it))
        };
        self.lists.iter().all(|rules| rules.iter().rfind(applies).is_none_or(|it| it.allows))
    }
}

/// A name as clients write it in the name of a tool.
pub(in crate::providers) fn sanitized(name: &str) -> String {
    name.replace(|it: char| !it.is_ascii_alphanumeric() && it != '-', "_")
}

/// The tool of a rule such as `delete(path:*)`. The bridge cannot judge by arguments.
pub(in crate::providers) fn without_arguments(rule: &str) -> &str {
    rule.split('(').next().unwrap_or(rule)
}

pub(in crate::providers) fn matches(pattern: &str, text: &str) -> bool {
    remainders(pattern, text).contains(&"")
}

/// The ends of `pattern` that can be left once it has matched `text`.
fn remainders<'a>(pattern: &'a str, text: &str) -> Vec<&'a str> {
    let with_stars_skipped = |ends: Vec<&'a str>| {
        let mut all =
            Vec::from_iter(ends.into_iter().flat_map(|it| [it, it.trim_start_matches('*')]));
        all.sort_unstable_by_key(|it| it.len());
        all.dedup();
        all
    };
    text.chars().fold(with_stars_skipped(vec![pattern]), |ends, next| {
        let step = |end: &'a str| match end.starts_with('*') {
            true => Some(end),
            false => end.strip_prefix([next, '?']),
        };
        with_stars_skipped(ends.into_iter().filter_map(step).collect())
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use regex::Regex;

    use super::*;

    proptest! {
        #[test]
        fn a_rule_denies_what_its_pattern_matches_with_the_prefix(
            pattern in "[ab*?]{0,6}", prefix in "[ab]{0,3}", tool in "[ab]{0,4}",
        ) {
            let regex = format!("^{}$", pattern.replace('?', ".").replace('*', ".*"));
            let mut tool_filter = ToolFilter::default();
            tool_filter.add(&prefix, [(&*pattern, false)]);
            let is_denied = Regex::new(&regex).unwrap().is_match(&(prefix + &tool));
            prop_assert_eq!(tool_filter.allows_tool(&tool), !is_denied);
        }
    }
}
