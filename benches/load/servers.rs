//! The processes that are measured, and what Linux says of them.

use std::{
    env, fs,
    net::TcpListener,
    ops::Range,
    path::Path,
    process::{Child, Command, Stdio},
    sync::LazyLock,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tempfile::TempDir;
use toolgate::client::{Client, GatewayUrl, Identity};

pub const LOAD_CORE: &str = "1";
pub const BOTH_CORES: &str = "0,1";
pub const PROXY_CORE: &str = "0";
const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Server {
    child: Child,
    pub address: String,
    command: Command,
    _folder: TempDir,
}

pub fn allow_many_sockets() -> Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?)
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) -> Result<()> {
    let began = Instant::now();
    while !holds().await {
        if began.elapsed() > WAIT_TIMEOUT {
            bail!("gave up waiting for {what}");
        }
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    Ok(())
}

fn free_address() -> Result<String> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string())
}

impl Server {
    /// `line` and `settings` may say `ADDRESS`. The settings are in the file `settings`.
    fn spawn(
        core: &str,
        program: &str,
        line: &str,
        settings: &str,
        variables: &[(&str, &str)],
    ) -> Result<Self> {
        let (address, folder) = (free_address()?, tempfile::tempdir()?);
        fs::write(folder.path().join("settings"), settings.replace("ADDRESS", &address))?;
        let mut command = Command::new("taskset");
        let port = address.rsplit(':').next().unwrap_or_default();
        let line = line.replace("ADDRESS", &address).replace("PORT", port);
        command.args(["-c", core, program]).args(line.split(' '));
        command.env_clear().env("PATH", env::var("PATH")?).envs(variables.iter().copied());
        // Or a gateway would keep its database with the user's own.
        command.env("XDG_DATA_HOME", folder.path());
        let child = command.current_dir(folder.path()).stderr(Stdio::null()).spawn()?;
        Ok(Self { child, address, command, _folder: folder })
    }

    pub async fn listening(self) -> Result<Self> {
        until("a server", async || tokio::net::TcpStream::connect(&self.address).await.is_ok())
            .await?;
        Ok(self)
    }

    pub fn bridge(gateway: &Self, servers: &str, variables: &[(&str, &str)]) -> Result<Self> {
        let line = format!("provide mcp --servers settings --gateway {}", gateway.address);
        Self::spawn(LOAD_CORE, env!("CARGO_BIN_EXE_toolgate"), &line, servers, variables)
    }

    /// This program, in one of its other roles.
    pub fn role(core: &str, line: &str) -> Result<Self> {
        Self::spawn(core, &env::current_exe()?.to_string_lossy(), line, "", &[])
    }

    /// Likewise, but it runs only while nothing else on the load's core can.
    pub fn idle_role(line: &str) -> Result<Self> {
        let line = format!("--idle 0 {} {line}", env::current_exe()?.display());
        Self::spawn(LOAD_CORE, "chrt", &line, "", &[])
    }

    pub async fn until_it_ends(&mut self) -> Result<()> {
        while self.child.try_wait()?.is_none() {
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        Ok(())
    }

    /// `benches/run` builds it.
    pub fn example_echo(gateway: &Self) -> Result<Self> {
        let program = Path::new(env!("CARGO_BIN_EXE_toolgate")).with_file_name("examples/echo");
        let line = format!("--gateway {}", gateway.address);
        Self::spawn(LOAD_CORE, &program.to_string_lossy(), &line, "", &[])
    }

    /// On the gateway's core, in front of the stdio server that `server` starts.
    pub fn stdio_bridge(gateway: &Self, server: &str) -> Result<Self> {
        let line = format!(
            "provide mcp --name bench --no-prefix --gateway {} -- {server}",
            gateway.address
        );
        Self::spawn(PROXY_CORE, env!("CARGO_BIN_EXE_toolgate"), &line, "", &[])
    }

    /// Likewise. `benches/run` installs it.
    pub async fn mcp_proxy(server: &str) -> Result<Self> {
        let program = concat!(env!("CARGO_MANIFEST_DIR"), "/target/bench-proxy/bin/mcp-proxy");
        let line = format!("--stateless --log-level ERROR --port PORT -- {server}");
        Self::spawn(PROXY_CORE, program, &line, "", &[])?.listening().await
    }

    /// On the gateway's core. `benches/run` installs its packages.
    pub fn python(program: &str) -> Result<Self> {
        let python = concat!(env!("CARGO_MANIFEST_DIR"), "/target/bench-python/bin/python");
        Self::spawn(PROXY_CORE, python, "settings", program, &[])
    }

    pub async fn toolgate(settings: &str, variables: &[(&str, &str)]) -> Result<Self> {
        Self::toolgate_on(PROXY_CORE, settings, variables).await
    }

    pub async fn toolgate_on(
        cores: &str,
        settings: &str,
        variables: &[(&str, &str)],
    ) -> Result<Self> {
        Self::gateway((cores, env!("CARGO_BIN_EXE_toolgate")), settings, variables).await
    }

    pub async fn gateway(
        (cores, program): (&str, &str),
        settings: &str,
        variables: &[(&str, &str)],
    ) -> Result<Self> {
        let line = "serve --listen ADDRESS --config settings";
        let server = Self::spawn(cores, program, line, settings, variables)?.listening().await?;
        // It takes a provider or a caller only once it is ready.
        until("readiness", async || server.get("/readyz").await.is_ok()).await?;
        Ok(server)
    }

    pub async fn get(&self, path: &str) -> Result<String> {
        // Making one reads the system's certificates, which would count as the gateway's start.
        static HTTP: LazyLock<reqwest::Result<reqwest::Client>> = LazyLock::new(|| {
            reqwest::Client::builder()
                .no_proxy()
                .tls_certs_only([])
                .pool_max_idle_per_host(0)
                .build()
        });
        let response = HTTP.as_ref()?.get(format!("http://{}{path}", self.address)).send().await?;
        Ok(response.error_for_status()?.text().await?)
    }

    /// Kills it, and starts another at its address.
    pub async fn restart(&mut self) -> Result<()> {
        self.child.kill().and_then(|()| self.child.wait())?;
        self.child = self.command.spawn()?;
        until("readiness", async || self.get("/readyz").await.is_ok()).await
    }

    pub async fn nginx(upstream: &str) -> Result<Self> {
        Self::nginx_worker(PROXY_CORE, upstream, "ADDRESS").await
    }

    /// Several at one address share its connections.
    pub async fn nginx_worker(cores: &str, upstream: &str, address: &str) -> Result<Self> {
        let settings =
            include_str!("nginx.conf").replace("UPSTREAM", upstream).replace("ADDRESS", address);
        let mut worker = Self::spawn(cores, "nginx", "-p . -e stderr -c settings", &settings, &[])?;
        worker.address = address.replace("ADDRESS", &worker.address);
        worker.listening().await
    }

    pub async fn etcd() -> Result<Self> {
        let line = format!(
            "--listen-client-urls http://ADDRESS --advertise-client-urls http://ADDRESS --listen-peer-urls http://{}",
            free_address()?
        );
        Self::spawn(LOAD_CORE, "etcd", &line, "", &[])?.listening().await
    }

    pub fn url(&self) -> Result<GatewayUrl> {
        Ok(self.address.parse()?)
    }

    pub async fn client(&self) -> Result<Client> {
        Ok(Client::connect([self.url()?], &Identity::default()).await?)
    }

    /// In user code and in the kernel, by all threads, ended ones too.
    pub fn cpu(&self) -> Result<Duration> {
        self.times(12..14)
    }

    pub fn kernel_cpu(&self) -> Result<Duration> {
        self.times(13..14)
    }

    fn times(&self, fields: Range<usize>) -> Result<Duration> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.child.id()))?;
        let times = stat
            .rsplit(')')
            .next()
            .unwrap_or_default()
            .split(' ')
            .take(fields.end)
            .skip(fields.start);
        let ticks = times.map(str::parse::<u64>).sum::<Result<u64, _>>()?;
        // The kernel's ticks for user space are a hundredth of a second.
        Ok(Duration::from_millis(10 * ticks))
    }

    /// `VmRSS` is what it holds now, and `VmHWM` the most that it has held.
    pub fn megabytes(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let line = status.lines().find(|it| it.starts_with(field));
        let kibibytes: f64 =
            line.and_then(|it| it.split_whitespace().nth(1)).context("no such field")?.parse()?;
        Ok(kibibytes * 1024.0 / 1e6)
    }

    pub async fn gauge(&self, name: &str) -> Result<usize> {
        let metrics = self.get("/metrics").await?;
        let value = metrics.lines().find_map(|it| it.strip_prefix(name)?.strip_prefix(' '));
        Ok(value.context("no such metric")?.parse()?)
    }

    /// Of `fd` or `task`.
    pub fn count(&self, kind: &str) -> Result<usize> {
        Ok(fs::read_dir(format!("/proc/{}/{kind}", self.child.id()))?.count())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
