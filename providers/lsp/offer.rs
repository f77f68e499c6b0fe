//! The offer of `lsp`, which names the languages that this provider serves from its folder.

use std::{path::Path, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::{
    error::LspError,
    languages::{Language, extension, served_extensions},
    navigator::Navigator,
    question::Question,
};
use crate::{
    proto::pinned,
    providers::sdk::{Context, Folder, Routing, Tool},
};

/// Room for a start, the wait for indexing and the request, each at its own limit.
const CALL_TIMEOUT: Duration = Duration::from_secs(90);

struct Offer {
    navigator: Arc<Navigator>,
    languages: Vec<Language>,
    /// As last offered.
    folder: Mutex<Folder>,
}

pub(super) fn tools(
    navigator: Arc<Navigator>,
    languages: Vec<Language>,
    folder: Folder,
) -> watch::Receiver<Arc<[Tool]>> {
    let folder = Mutex::new(Folder { extensions: served_extensions(&languages), ..folder });
    let (offer, (sender, tools)) =
        (Arc::new(Offer { navigator, languages, folder }), watch::channel(Arc::default()));
    offer.publish(Arc::new(sender));
    tools
}

impl Offer {
    fn publish(self: Arc<Self>, tools: Arc<watch::Sender<Arc<[Tool]>>>) {
        let (folder, sender) = (self.folder.lock().clone(), tools.clone());
        let tool = Tool::backend(&pinned::LSP, move |question: Question, context: Context| {
            // A server can be installed at any time.
            let served = served_extensions(&self.languages);
            if std::mem::replace(&mut self.folder.lock().extensions, served.clone()) != served {
                self.clone().publish(tools.clone());
            }
            let navigator = self.navigator.clone();
            async move {
                let is_served = served.contains(&extension(Path::new(&question.path)));
                match navigator.answer(&question).await {
                    Ok(report) => Ok(report.present(question.operation)),
                    // Another provider may serve this language, and have the file in its folder.
                    Err(error @ LspError::Unavailable(_)) => Err(context.decline(error.into())),
                    Err(error @ (LspError::BadFile(_) | LspError::OutsideRoot(_)))
                        if !is_served =>
                    {
                        Err(context.decline(error.into()))
                    }
                    Err(error) => Err(error.into()),
                }
            }
        });
        let tool = tool.routing(Routing::Single).timeout(CALL_TIMEOUT);
        // No extensions would mean all of them.
        let tool = if folder.extensions.is_empty() { tool } else { tool.folder(folder) };
        sender.send_replace([tool].into());
    }
}
