//! The outside programs that tests talk to. Each is fetched when a test first needs it.

use std::{env, fs, path::PathBuf, process::Command};

use super::project;

fn folder() -> PathBuf {
    project().join("target/peers")
}

/// `parts` are those of `tests/peers/fetch`.
fn fetch(parts: &[&str]) {
    static FETCHED: parking_lot::Mutex<Vec<String>> = parking_lot::Mutex::new(Vec::new());
    assert!(env::var_os("NO_PEERS").is_none(), "this test needs {parts:?}");
    let mut fetched = FETCHED.lock();
    let missing =
        Vec::from_iter(parts.iter().map(|&it| it.to_owned()).filter(|it| !fetched.contains(it)));
    if missing.is_empty() {
        return;
    }
    // Other processes may be running tests too.
    fs::create_dir_all(folder()).unwrap();
    let lock = fs::File::create(folder().join("lock")).unwrap();
    lock.lock().unwrap();
    let ended = Command::new(project().join("tests/peers/fetch")).args(&missing).output().unwrap();
    assert!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr));
    fetched.extend(missing);
}

/// A path in `target/peers`. The folder itself is where Node finds the npm packages.
pub fn peer(path: &str) -> PathBuf {
    fetch(&[match path.split('/').next().unwrap() {
        "venv" => "python",
        "node_modules" | "" => "npm",
        _ => path.trim_start_matches("bin/"),
    }]);
    folder().join(path)
}

/// A path in `target/sdks`, where `python` and `node` each have our SDK's package installed.
pub fn installed(path: &str) -> PathBuf {
    fetch(&["sdks"]);
    project().join("target/sdks").join(path)
}

/// `PATH`, with the programs of these parts on it.
pub fn path_with(parts: &[&str]) -> String {
    fetch(parts);
    format!("{0}/bin:{0}/node_modules/.bin:{1}", folder().display(), env::var("PATH").unwrap())
}
