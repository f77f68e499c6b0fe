//! The docs say what the code does.

use std::{collections::BTreeSet, fs, path::PathBuf};

use toolgate::{
    gateway::{Limits, Settings},
    proto::codes,
};

use crate::harness::*;

fn read(path: &str) -> String {
    fs::read_to_string(project().join(path)).unwrap()
}

pub fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = read(page);
    let fenced =
        text.split("```").filter_map(|part| part.strip_prefix(language)?.strip_prefix('\n'));
    fenced.map(str::to_owned).collect()
}

/// The words in capitals that stand between two of `quote`.
fn quoted_codes(text: &str, quote: char) -> impl Iterator<Item = String> {
    let is_code = |word: &&str| {
        word.len() > 4
            && !word.starts_with("TOOLGATE_")
            && word.bytes().all(|it| it.is_ascii_uppercase() || it == b'_')
    };
    text.split(quote).filter(is_code).map(str::to_owned)
}

#[test]
fn every_code_is_documented_and_no_other() {
    let mut in_code: BTreeSet<String> = codes::ALL.iter().map(|&code| code.into()).collect();
    for file in ignore::Walk::new(project().join("providers")).flatten() {
        let source = fs::read_to_string(file.path()).unwrap_or_default();
        let is_own = |code: &String| {
            [
                "FS_",
                "WEB_",
                "LSP_",
                "CODE_",
                "MCP_",
                "IMAGE_",
                "TERMINAL_",
                "CHAT_",
                "TEAM_",
                "HTTP_",
            ]
            .iter()
            .any(|it| code.starts_with(it))
        };
        in_code.extend(quoted_codes(&source, '"').filter(is_own));
    }
    assert_eq!(BTreeSet::from_iter(quoted_codes(&read("docs/codes.md"), '`')), in_code);
}

#[test]
fn the_example_settings_load_and_the_stated_limits_are_the_defaults() {
    let loaded = blocks("docs/settings.md", "toml").into_iter().map(|text| {
        let settings = Settings::load(&folder(&[("t.toml", &text)]).path().join("t.toml")).unwrap();
        settings.validate().unwrap();
        (text, settings)
    });
    let [_, (text, settings)] = &Vec::from_iter(loaded)[..] else { panic!("two examples") };
    let defaults = format!("{:#?}", Limits::default());
    assert_eq!(format!("{:#?}", settings.limits), defaults);
    for (key, _) in defaults.lines().filter_map(|line| line.trim().split_once(':')) {
        assert_has(text, &format!("\n{key} = "));
    }
}

#[test]
fn the_readme_s_provider_is_the_example() {
    assert!(read("examples/echo.rs").ends_with(&blocks("README.md", "rust")[0]));
}

#[tokio::test]
async fn the_readme_s_calls_work() {
    let mut command = toolgate(["dev", "--listen", "127.0.0.1:0", "."]);
    let dev =
        Gateway::from_command(command.current_dir(project()).env("PATH", path_with(&["npm"])))
            .await;
    dev.until_serving(4).await;
    let binaries = std::path::Path::new(env!("CARGO_BIN_EXE_toolgate")).parent().unwrap();
    let script = blocks("README.md", "sh")[1]
        .replace("$PWD/target/release", &binaries.display().to_string());
    let mut shell = tokio::process::Command::new("sh");
    let ended =
        Process::start(shell.args(["-ec", &script]).env("TOOLGATE_GATEWAY", dev.url.to_string()))
            .ended()
            .await;
    assert_eq!(ended.code, Some(0));
    for part in ["web_search", "cli/main.rs:", "async def list_and_call(client):"] {
        assert_has(&ended.out, part);
    }
}

/// The anchor that GitHub gives a heading.
fn anchor_of(line: &str) -> Option<String> {
    let title = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase();
    Some(
        title.replace(' ', "-").replace(|it: char| !it.is_alphanumeric() && !"-_".contains(it), ""),
    )
}

fn manual() -> impl Iterator<Item = PathBuf> {
    let files = ignore::Walk::new(project().join("docs")).map(|it| it.unwrap().into_path());
    files.filter(|it| it.extension().is_some_and(|it| it == "md"))
}

#[test]
fn links_lead_somewhere() {
    let others = ["README.md", "CONTRIBUTING.md", "CHANGELOG.md", "sdks/python/README.md"];
    for page in manual().chain(others.map(|it| project().join(it))) {
        for link in fs::read_to_string(&page).unwrap().split("](").skip(1) {
            let link = link.split(')').next().unwrap();
            let place = format!("{link} in {}", page.display());
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let target = fs::read(target).expect(&place);
            let target = String::from_utf8_lossy(&target);
            let mut anchors = target.lines().filter_map(anchor_of);
            assert!(anchor.is_empty() || anchors.any(|it| it == anchor), "{place}");
        }
    }
}

#[test]
fn the_readme_leads_to_every_page() {
    let readme = read("README.md");
    for page in manual() {
        assert_has(&readme, &format!("]({})", page.strip_prefix(project()).unwrap().display()));
    }
}

#[test]
fn the_security_page_s_settings_load() {
    let whole = blocks("docs/security.md", "toml").concat();
    let settings = Settings::load(&folder(&[("t.toml", &whole)]).path().join("t.toml")).unwrap();
    assert!(settings.keys.len() == 1 && settings.oidc.is_some() && settings.tls.cert.is_some());
}

#[test]
fn the_settings_about_rules_and_people_are_valid() {
    for page in ["call-rules", "approvals", "people", "profiles", "search", "guides/govern-calls"] {
        for text in blocks(&format!("docs/{page}.md"), "toml") {
            Settings::load(&folder(&[("t.toml", &text)]).path().join("t.toml"))
                .unwrap()
                .validate()
                .unwrap();
        }
    }
    let page = read("docs/call-rules.md");
    let table = page
        .lines()
        .skip_while(|it| !it.starts_with("| To match"))
        .skip(2)
        .take_while(|it| !it.is_empty());
    let rules = table.enumerate().map(|(at, row)| {
        let when = format!("when = '{}'", row.split('`').nth(1).unwrap().replace(r"\|", "|"));
        crate::govern::rule(&at.to_string(), "t", "deny", &when)
    });
    let settings =
        Settings::load(&folder(&[("t.toml", &String::from_iter(rules))]).path().join("t.toml"))
            .unwrap();
    assert!(settings.validate().is_ok() && settings.rules.len() > 1);
}
