//! The names that somebody may have meant.

use crate::proto::search::without_hash;

const MAX_NAMES: usize = 3;
const MAX_BYTES: usize = 128;

/// Case, punctuation and a server's prefix aside, they are a few slips away. The nearest come first.
pub(super) fn near_names<'a>(asked: &str, names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let letters = |name: &str| name.replace(|it: char| !it.is_alphanumeric(), "").to_lowercase();
    let spellings = |name: &str| [name, name.rsplit("__").next().unwrap_or(name)].map(letters);
    let asked = spellings(&asked[..asked.floor_char_boundary(MAX_BYTES)]);
    let distance = |(a, b): (&String, &String)| {
        let most = (a.len() / 4).min(3);
        (a.len().abs_diff(b.len()) <= most)
            .then(|| strsim::osa_distance(a, b))
            .filter(|&it| it <= most)
    };
    let mut near = Vec::from_iter(names.filter_map(|name| {
        let own = spellings(without_hash(name));
        let pairs = asked.iter().flat_map(|a| own.iter().map(move |b| (a, b)));
        let least = pairs.filter_map(distance).min()?;
        Some((least, strsim::osa_distance(&asked[0], &own[0]), name))
    }));
    near.sort_unstable();
    near.into_iter().take(MAX_NAMES).map(|it| it.2).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_prefix_a_case_or_a_slip_is_seen_through() {
        let names = [
            "git__git_status",
            "git__git_log",
            "hg__git_log",
            "read_file",
            "gh__repos_get_1ab7eb3e",
        ];
        for (asked, expected) in [
            ("git_status", &["git__git_status"][..]),
            ("mcp__git__git_status", &["git__git_status"]),
            ("hg.git_log", &["hg__git_log", "git__git_log"]),
            ("ReadFlie", &["read_file"]),
            ("repos/get", &["gh__repos_get_1ab7eb3e"]),
            ("deploy", &[]),
        ] {
            assert_eq!(
                super::near_names(asked, names.into_iter()).first(),
                expected.first(),
                "{asked}"
            );
        }
    }
}
