//! A real PostgreSQL.

use std::os::unix::fs::chown;

use tokio::process::Command;

use super::*;

/// It refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    pub process: Process,
    pub address: String,
    _folder: TempDir,
}

impl Postgres {
    pub async fn start() -> Self {
        let (address, folder) = (own_address(), folder(&[]));
        let is_root = rustix::process::geteuid().is_root();
        if is_root {
            chown(folder.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let run = |program, line: &str| {
            let mut command = Command::new(program);
            command.env_clear().env("PATH", path_with_peers()).current_dir(folder.path());
            if is_root {
                command.uid(NOBODY).gid(NOBODY);
            }
            Process::start(command.args(line.split(' ')))
        };
        let made = run("initdb", "-D data -U toolgate -A trust -E UTF8 --no-sync").ended().await;
        assert_eq!(made.code, Some(0), "{}", made.err);
        let (host, port) = address.split_once(':').unwrap();
        let hosts = format!("{}/data/pg_hba.conf", folder.path().display());
        fs::write(hosts, "host all all 127.0.0.0/8 trust").unwrap();
        let process =
            run("postgres", &format!("-D data -h {host} -p {port} -F --unix_socket_directories="));
        process.logged("ready to accept connections").await;
        Self { process, address, _folder: folder }
    }

    /// By way of `address`, which may be a wire's.
    pub fn url(address: &str) -> String {
        format!("postgres://toolgate:hunter2@{address}/postgres")
    }
}

/// Killed at once, it would leave its shared memory behind.
impl Drop for Postgres {
    fn drop(&mut self) {
        self.process.signal(Signal::QUIT);
        (0..1000).take_while(|_| is_running(self.process.id)).for_each(drop);
    }
}
