//! `read_file`, `write_file`, `edit_file`, `glob`, `grep` and `read_image`, confined to one folder.
//!
//! It does not know who may call them: the gateway decides that.

mod edit;
mod error;
mod folder;
mod glob;
mod grep;
mod images;
mod lease;
mod limits;
mod read;
mod skipped;
mod staged;
mod text;
mod update;
mod workers;
mod write;

use std::{path::PathBuf, sync::Arc};

pub use images::ImageFormat;
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};

use self::{
    error::FsError,
    folder::Folder,
    workers::{PathLocks, PoolsBySize, WORKERS},
};
use super::{
    SetupError,
    blocking::BlockingPool,
    root::Root,
    sdk::{Context, Provider, Routing, Structured, Tool},
};

const LARGE_READS: usize = 4;
/// Each holds its file several times over.
const LARGE_WRITES: usize = 1;

/// The settings of the files provider.
#[derive(Debug, Clone, clap::Args)]
#[non_exhaustive]
pub struct Config {
    /// The folder that the tools are confined to
    #[arg(long, env = "TOOLGATE_ROOT", value_name = "DIR")]
    pub root: PathBuf,
    /// A name for the folder. Providers that give the same one are replicas, whatever their paths and hosts
    #[arg(long, env = "TOOLGATE_VOLUME", value_name = "NAME")]
    pub volume: Option<String>,
    /// Offer read_image, and keep the images here: a folder, or s3://BUCKET[/PREFIX]
    #[arg(long, env = "TOOLGATE_IMAGE_STORE", value_name = "DIR|s3://…")]
    pub image_store: Option<String>,
    /// The formats that read_image refuses
    #[arg(long, env = "TOOLGATE_REFUSE_IMAGE_FORMAT", value_name = "FORMATS")]
    #[arg(value_delimiter = ',', ignore_case = true)]
    pub refuse_image_format: Vec<ImageFormat>,
}

impl Config {
    /// Settings for one folder.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), volume: None, image_store: None, refuse_image_format: Vec::new() }
    }
}

/// The files provider, ready to run.
pub fn provider(config: &Config) -> Result<Provider, SetupError> {
    let root = Root::open(&config.root)?;
    let folder = root.identity(config.volume.as_deref());
    let kit = ToolFactory { folder: Arc::new(Folder::new(root)), queues: Arc::default() };
    let [reads, writes] = [LARGE_READS, LARGE_WRITES].map(|it| Arc::new(PoolsBySize::new(it)));
    // A write is not marked idempotent: sent again, it could undo a later one.
    let tools = [
        kit.on_file("read_file", read::DESCRIPTION, read::run, &reads, |_| None)
            .title("Read a file")
            .read_only(),
        kit.on_file("write_file", write::DESCRIPTION, write::run, &writes, |it| Some(&it.path))
            .title("Write a file")
            .destructive(true),
        kit.on_file("edit_file", edit::DESCRIPTION, edit::run, &writes, |it| Some(&it.path))
            .title("Edit a file")
            .destructive(true),
        kit.search("glob", glob::DESCRIPTION, glob::run).title("Find files").read_only(),
        kit.search("grep", grep::DESCRIPTION, grep::run).title("Search in files").read_only(),
    ];
    let store = config.image_store.as_deref().filter(|it| !it.is_empty());
    let viewer = store.map(|it| images::tool(kit.folder.clone(), it, &config.refuse_image_format));
    let tools = tools.into_iter().chain(viewer.transpose()?).map(|it| it.folder(folder.clone()));
    let mut provider = Provider::new("files").version(env!("CARGO_PKG_VERSION"));
    provider.drops_drifted_tools = true;
    Ok(provider.bundle("files", tools))
}

type Outcome<T> = Result<Structured<T>, FsError>;

/// One try at a call on one file.
#[derive(Clone, Copy)]
struct Job<'a> {
    folder: &'a Folder,
    context: &'a Context,
    max_bytes: usize,
}

struct ToolFactory {
    folder: Arc<Folder>,
    queues: Arc<PathLocks>,
}

impl ToolFactory {
    fn search<A, T>(
        &self,
        name: &str,
        description: &str,
        run: fn(&Folder, A, &Context) -> Outcome<T>,
    ) -> Tool
    where
        A: DeserializeOwned + JsonSchema + Send + 'static,
        T: Serialize + JsonSchema + Send + 'static,
    {
        let (folder, workers) = (self.folder.clone(), BlockingPool::new(WORKERS));
        let handler = move |arguments: A, context: Context| {
            let (folder, workers) = (folder.clone(), workers.clone());
            async move { Ok(workers.run(move || run(&folder, arguments, &context)).await?) }
        };
        Tool::new(name, description, handler).open_world(false).routing(Routing::Single)
    }

    fn on_file<A, T>(
        &self,
        name: &str,
        description: &str,
        run: fn(Job<'_>, &A) -> Outcome<T>,
        workers: &Arc<PoolsBySize>,
        changed_path: fn(&A) -> Option<&str>,
    ) -> Tool
    where
        A: DeserializeOwned + JsonSchema + Send + Sync + 'static,
        T: Serialize + JsonSchema + Send + 'static,
    {
        let shared = (self.folder.clone(), self.queues.clone(), workers.clone());
        let handler = move |arguments: A, context: Context| {
            let (folder, queues, workers) = shared.clone();
            async move {
                let turn = match changed_path(&arguments) {
                    Some(path) => Some(queues.turn(path).await),
                    None => None,
                };
                let job = move |max_bytes| {
                    // Kept by the job, which may outlive a cancelled call.
                    let _turn = &turn;
                    run(Job { folder: &folder, context: &context, max_bytes }, &arguments)
                };
                Ok(workers.run(job).await?)
            }
        };
        Tool::new(name, description, handler).open_world(false).routing(Routing::Single)
    }
}
