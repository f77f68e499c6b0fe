//! `read_file`, `write_file`, `edit_file`, `glob`, `grep` and `read_image`, confined to one folder.

mod edit;
mod error;
mod folder;
mod glob;
mod grep;
mod images;
mod read;
mod text;
mod write;

use std::{path::PathBuf, sync::Arc};

pub use images::ImageFormat;
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};

use self::{error::FsError, folder::Folder};
use super::{
    SetupError,
    blocking::Workers,
    root::Root,
    sdk::{Context, Provider, Routing, Structured, Tool},
};

const WORKERS: usize = 8;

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
    let kit = Kit { folder: Arc::new(Folder::open(&config.root)?), workers: Workers::new(WORKERS) };
    // A write is not marked idempotent: sent again, it could undo a later one.
    let tools = [
        kit.tool("read_file", read::DESCRIPTION, read::run).title("Read a file").read_only(),
        kit.tool("write_file", write::DESCRIPTION, write::run)
            .title("Write a file")
            .destructive(true),
        kit.tool("edit_file", edit::DESCRIPTION, edit::run).title("Edit a file").destructive(true),
        kit.tool("glob", glob::DESCRIPTION, glob::run).title("Find files").read_only(),
        kit.tool("grep", grep::DESCRIPTION, grep::run).title("Search in files").read_only(),
    ];
    let store = config.image_store.as_deref().filter(|it| !it.is_empty());
    let viewer = store.map(|it| images::tool(kit.folder.clone(), it, &config.refuse_image_format));
    let folder = Root::open(&config.root)?.identity(config.volume.as_deref());
    let tools = tools.into_iter().chain(viewer.transpose()?).map(|it| it.folder(folder.clone()));
    Ok(Provider::new("files").version(env!("CARGO_PKG_VERSION")).bundle("files", tools))
}

type Outcome<T> = Result<Structured<T>, FsError>;

struct Kit {
    folder: Arc<Folder>,
    workers: Workers,
}

impl Kit {
    fn tool<A, T>(
        &self,
        name: &str,
        description: &str,
        run: fn(&Folder, A, &Context) -> Outcome<T>,
    ) -> Tool
    where
        A: DeserializeOwned + JsonSchema + Send + 'static,
        T: Serialize + JsonSchema + Send + 'static,
    {
        let (folder, workers) = (self.folder.clone(), self.workers.clone());
        let handler = move |arguments: A, context: Context| {
            let (folder, workers) = (folder.clone(), workers.clone());
            async move { Ok(workers.run(move || run(&folder, arguments, &context)).await?) }
        };
        Tool::new(name, description, handler).open_world(false).routing(Routing::Single)
    }
}
