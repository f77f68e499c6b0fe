//! One client scenario of the official conformance suite, with the test as its client.

use tokio::process::Command;

use super::*;

/// The suite runs this as its client. It hands the scenario to the test, and waits for its end.
const CLIENT: &str = r#"printf %s "$MCP_CONFORMANCE_CONTEXT" > context
printf '%s\n' "$1" > url
until [ -e done ] || [ ! -e url ]; do sleep 0.05; done"#;

pub struct Scenario {
    pub url: String,
    pub context: Value,
    suite: Process,
    folder: TempDir,
}

impl Scenario {
    pub async fn start(name: &str, version: &str) -> Self {
        let folder = folder(&[("client.sh", CLIENT)]);
        let read = |name| fs::read_to_string(folder.path().join(name)).unwrap_or_default();
        let mut suite = Command::new(peer("node22"));
        suite.env_clear().env("PATH", path_with(&["npm"])).current_dir(folder.path());
        suite.arg(peer("node_modules/.bin/conformance")).args(["client", "--command=sh client.sh"]);
        suite.args(["--scenario", name, "--spec-version", version, "--force"]);
        let suite = Process::start(suite.args(["--timeout=120000", "--output-dir=results"]));
        eventually("the scenario's server", async || read("url").ends_with('\n')).await;
        let context = serde_json::from_str(&read("context")).unwrap_or_default();
        Self { url: read("url").trim().into(), context, suite, folder }
    }

    pub async fn checks(mut self) -> Vec<Value> {
        write(&self.folder, "done", "");
        self.suite.ended().await;
        let mut files = ignore::Walk::new(self.folder.path().join("results")).flatten();
        let checks = files.find(|it| it.file_name() == "checks.json").unwrap();
        serde_json::from_slice(&fs::read(checks.path()).unwrap()).unwrap()
    }
}
