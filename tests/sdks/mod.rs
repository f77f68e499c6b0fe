//! The Rust, Python and TypeScript SDKs. The last two run from their installed packages.

mod clients;
mod examples;
mod pieces;
mod providers;
mod suite;

use std::{env, fs};

use tempfile::TempDir;
use tokio::process::Command;

use crate::harness::*;

#[derive(Clone, Copy)]
enum Sdk {
    Rust,
    Python,
    Typescript,
}

/// Makes a test of each function for each SDK.
macro_rules! for_sdks {
    ($sdks:tt: $($test:ident),* $(,)?) => {$( for_sdks!(@one $test $sdks); )*};
    (@one $test:ident [$($name:ident $sdk:ident),*]) => {
        mod $test {$(
            #[tokio::test]
            async fn $name() {
                super::$test(super::Sdk::$sdk).await;
            }
        )*}
    };
}
use for_sdks;

impl Sdk {
    /// Runs a program's text, where its SDK is installed.
    fn script(self, text: &str) -> Command {
        let (program, folder, flags, suffix) = match self {
            Self::Python => {
                (installed("python/bin/python"), installed("python"), &["-u"][..], "py")
            }
            _ => ("node".into(), installed("node"), &[][..], "mjs"),
        };
        let file = folder.join(format!("{}.{suffix}", uuid::Uuid::new_v4().simple()));
        fs::write(&file, text).unwrap();
        let mut command = Command::new(program);
        command.env_clear().env("PATH", env::var("PATH").unwrap()).args(flags).arg(file);
        command
    }

    /// One of `tests/peers`, by its name without a suffix.
    fn program(self, name: &str) -> Command {
        let read = |suffix| {
            fs::read_to_string(project().join(format!("tests/peers/{name}.{suffix}"))).unwrap()
        };
        match (self, env::var("SUITE_PROVIDER")) {
            (Self::Python, _) => self.script(&read("py")),
            (Self::Typescript, _) => self.script(&read("mjs")),
            (Self::Rust, Err(_)) => example(name),
            (Self::Rust, Ok(line)) => {
                let mut command = Command::new("bash");
                command.args(["-c", &format!(r#"{line} "$@""#), "provider"]);
                command
            }
        }
    }

    fn provider(self, gateways: &str) -> Process {
        Process::start(self.program("suite_provider").args(["--gateway", gateways]))
    }

    async fn serving(self) -> (Gateway, Process) {
        let gateway = Gateway::at(&own_address()).await;
        let provider = self.provider(&gateway.address());
        until_served(&gateway).await;
        (gateway, provider)
    }
}

async fn until_served(gateway: &Gateway) {
    eventually("the suite's tools", async || gateway.offered().await.len() == 13).await;
}

/// The file of the tool `hold`.
struct Held(TempDir);

impl Held {
    fn new() -> Self {
        Self(folder(&[("notes", "")]))
    }

    fn path(&self) -> std::path::PathBuf {
        self.0.path().join("notes")
    }

    fn arguments(&self) -> Value {
        json!({"path": self.path()})
    }

    async fn until(&self, notes: &str) {
        eventually(notes, async || fs::read_to_string(self.path()).unwrap() == notes).await;
    }

    fn release(&self) {
        write(&self.0, "notes.go", "");
    }
}
