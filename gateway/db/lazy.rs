//! Opens the database when something first needs it, so that a gateway which stores nothing has none.

use std::sync::Arc;

use tokio::sync::OnceCell;

use super::{Database, RequestError, open::FILE};
use crate::gateway::config::Settings;

pub(in crate::gateway) struct LazyDatabase {
    settings: Arc<Settings>,
    opened: OnceCell<Arc<Database>>,
}

impl LazyDatabase {
    pub fn new(settings: Arc<Settings>, opened: Option<Arc<Database>>) -> Arc<Self> {
        Arc::new(Self { settings, opened: OnceCell::new_with(opened) })
    }

    pub fn if_open(&self) -> Option<&Arc<Database>> {
        self.opened.get()
    }

    /// False if it would be new, and so empty.
    pub fn exists(&self) -> bool {
        let file = || self.settings.data_folder().map(|it| it.join(FILE));
        self.opened.initialized()
            || self.settings.database.is_some()
            || !self.settings.cluster.is_on() && file().is_some_and(|it| it.exists())
    }

    /// A cluster has none unless its settings name one.
    pub fn can_exist(&self) -> bool {
        !self.settings.cluster.is_on() || self.settings.database.is_some()
    }

    pub async fn get(&self) -> Result<&Database, RequestError> {
        if !self.can_exist() {
            let message = "in a cluster this needs --database postgres://…, the same on every node";
            return Err(RequestError::Status(tonic::Status::failed_precondition(message)));
        }
        let opening = async || Database::open(&self.settings).await.map(Arc::new);
        let opened = self.opened.get_or_try_init(opening).await;
        Ok(opened.map_err(|why| sqlx::Error::Io(std::io::Error::other(why)))?)
    }
}
