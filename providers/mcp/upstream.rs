//! One start of a server: its process, if it has one, and the connection to it.

use std::{sync::Arc, time::Duration};

use rustix::process::Signal;
use tokio::{task::JoinSet, time::timeout};

use super::{
    client::{Bearer, Client},
    server::Target,
};
use crate::providers::{Keeper, child::server::Process};

/// A server gets this long to exit once its input is closed.
const EXIT_TIMEOUT: Duration = Duration::from_millis(500);
const KEEPER_EXIT_TIMEOUT: Duration = Duration::from_secs(3);

/// It holds what there is so far, so that a start that fails halfway is ended like any other.
#[derive(Default)]
pub(super) struct Upstream {
    pub process: Option<Process>,
    client: Option<Arc<Client>>,
    tasks: JoinSet<()>,
}

impl Upstream {
    pub(super) async fn connect(
        &mut self,
        target: &Target,
        bearer: &Arc<Bearer>,
        keeper: &Keeper,
        discovers: bool,
    ) -> Result<Arc<Client>, String> {
        let client = match target {
            Target::Stdio { program, arguments, variables, folder } => {
                let mut command = keeper.command(program.as_ref());
                command.args(arguments);
                for (name, value) in variables {
                    match value {
                        Some(value) => command.env(name, value),
                        None => command.env_remove(name),
                    };
                }
                folder.as_ref().map(|folder| command.current_dir(folder));
                let (process, input, output) = Process::start(&mut command, Signal::TERM)
                    .map_err(|error| format!("it cannot be started; check its cwd ({error})"))?;
                let output_tail = self.process.insert(process).output_tail.clone();
                Client::over_pipes((input, output), output_tail, discovers, &mut self.tasks).await
            }
            Target::Http { url, headers } => {
                Client::over_http(url, headers, bearer, discovers, &mut self.tasks).await
            }
        };
        Ok(self.client.insert(client.map_err(|failure| failure.to_string())?).clone())
    }

    /// Returns what there is to say of its process, as sentences to append.
    pub(super) async fn end(mut self) -> String {
        if let Some(client) = self.client {
            let _ = timeout(EXIT_TIMEOUT, client.end()).await;
            client.inbox().closed.cancel();
        }
        self.tasks.shutdown().await;
        let Some(mut process) = self.process else { return String::new() };
        let own_end = timeout(EXIT_TIMEOUT, process.child.wait()).await.ok().and_then(Result::ok);
        process.terminate();
        let _ = timeout(KEEPER_EXIT_TIMEOUT, process.child.wait()).await;
        let status = own_end.map(|status| format!(" It ended with {status}.")).unwrap_or_default();
        status + &process.last_output_sentence().await
    }
}
