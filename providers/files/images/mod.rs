//! `read_image`, which exists only with an image store.
//!
//! It opens a file only through the provider's folder, and does not know which models
//! can see: the gateway does.

mod picture;
mod store;

use std::{io::Read, sync::Arc};

pub use picture::ImageFormat;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::{
    picture::{Picture, PictureError},
    store::{PutError, Store},
};
use super::{
    error::{FsErrorKind, WithSubject},
    folder::{Access, Folder},
};
use crate::{
    common::text::quote,
    proto::v1::{Content, Media, content::Kind},
    providers::{
        SetupError,
        blocking::BlockingPool,
        sdk::{Output, Routing, Structured, Tool, ToolError, ToolResult},
    },
};

const DESCRIPTION: &str = "Look at a PNG, JPEG, WebP or GIF file. It is turned upright, and scaled \
    down to at most 2,048 px a side; the result gives both sizes. Of an animation you get the \
    first frame.";
const MAX_IMAGE_FILE_BYTES: u64 = 20 << 20;
/// Each may hold a decoded image of hundreds of megabytes.
const WORKERS: usize = 2;

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    /// The file, relative to the root folder.
    path: String,
}

#[derive(Serialize, JsonSchema)]
struct ImageInfo {
    path: String,
    mime_type: &'static str,
    width: u32,
    height: u32,
    bytes: usize,
    /// Of the file's image, once upright.
    original_width: u32,
    original_height: u32,
    original_bytes: usize,
    /// Of the returned image, which is stored under it.
    sha256: String,
}

struct ImageOutput(ImageInfo, Media);

impl Output for ImageOutput {
    fn schema() -> Option<String> {
        Structured::<ImageInfo>::schema()
    }

    fn into_result(self) -> ToolResult {
        let ImageInfo { path, width, height, original_width, original_height, sha256, .. } =
            &self.0;
        let size = match (width, height) == (original_width, original_height) {
            true => format!("{width}x{height} px"),
            false => format!("{original_width}x{original_height} px, shown at {width}x{height}"),
        };
        let text = format!("{path}: {size}. Stored as sha256 {sha256}.");
        let mut result = Structured { text, value: self.0 }.into_result();
        result.content.push(Content { kind: Some(Kind::Media(self.1)) });
        result
    }
}

struct ImageTool {
    folder: Arc<Folder>,
    store: Store,
    refused: Vec<ImageFormat>,
    workers: BlockingPool,
}

pub(super) fn tool(
    folder: Arc<Folder>,
    store: &str,
    refused: &[ImageFormat],
) -> Result<Tool, SetupError> {
    let store = Store::open(store)
        .map_err(|why| SetupError(format!("cannot use the image store {store}: {why}")))?;
    let viewer = Arc::new(ImageTool {
        folder,
        store,
        refused: refused.into(),
        workers: BlockingPool::new(WORKERS),
    });
    let tool = Tool::new("read_image", DESCRIPTION, move |Arguments { path }, _| {
        viewer.clone().show(path)
    });
    Ok(tool
        .title("Look at an image")
        .requires_model_input("image")
        .read_only()
        .open_world(false)
        .routing(Routing::Single))
}

impl ImageTool {
    async fn show(self: Arc<Self>, path: String) -> Result<ImageOutput, ToolError> {
        let (viewer, asked) = (self.clone(), path.clone());
        let (picture, original_bytes) = self.workers.run(move || viewer.load(&asked)).await?;
        let Picture { data, format, size: (width, height), original_size } = picture;
        let sha256 =
            self.store.put(data.clone()).await.map_err(|PutError { why, is_transient }| {
                let advice = if is_transient {
                    ""
                } else {
                    " An operator must check --image-store and its credentials."
                };
                let message =
                    format!("The image store failed, so the image is not shown: {why}.{advice}");
                ToolError::new("IMAGE_STORE_FAILED", message).with_retryable(is_transient)
            })?;
        let ((original_width, original_height), mime_type) = (original_size, format.mime_type());
        let facts = ImageInfo {
            path,
            mime_type,
            width,
            height,
            bytes: data.len(),
            original_width,
            original_height,
            original_bytes,
            sha256,
        };
        Ok(ImageOutput(facts, Media { mime_type: mime_type.into(), data }))
    }

    fn load(&self, path: &str) -> Result<(Picture, usize), ToolError> {
        let refusal = |code, why: &dyn std::fmt::Display| {
            ToolError::new(code, format!("{} {why}.", quote(path)))
        };
        let flawed = |flaw: PictureError| refusal(flaw.code(), &flaw);
        let (file, metadata) =
            match self.folder.resolve(path).and_then(|it| self.folder.open_file(&it, Access::Read))
            {
                Err(missing @ FsErrorKind::NotFound) => {
                    return Err(refusal("IMAGE_NOT_FOUND", &missing));
                }
                opened => opened.with_subject(path)?,
            };
        if metadata.len() > MAX_IMAGE_FILE_BYTES {
            return Err(flawed(PictureError::TooLarge(format!(
                "has {} bytes, and the limit is 20 MiB",
                metadata.len()
            ))));
        }
        let mut bytes = Vec::new();
        file.take(MAX_IMAGE_FILE_BYTES).read_to_end(&mut bytes).with_subject(path)?;
        let size = bytes.len();
        Ok((Picture::fit(bytes, &self.refused).map_err(flawed)?, size))
    }
}
