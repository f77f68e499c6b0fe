//! Keeps each image that a model was shown, under its digest.

use std::{error::Error, fs, time::Duration};

use bytes::Bytes;
use object_store::{
    ObjectStore, ObjectStoreExt, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey},
    local::LocalFileSystem,
    path::Path,
};
use sha2::{Digest, Sha256};
use tokio::time::timeout;

use crate::proto::text::abridge;

/// With the version of the layout.
const FOLDER: &str = "v1/sha256";
const PUT_TIMEOUT: Duration = Duration::from_secs(20);
const RETRIES: usize = 2;

pub(super) struct Store {
    objects: Box<dyn ObjectStore>,
    folder: Path,
}

impl Store {
    /// A folder, or `s3://BUCKET[/PREFIX]`.
    pub(super) fn open(place: &str) -> Result<Self, Box<dyn Error>> {
        let rest = match place.split_once("://") {
            Some(("s3", rest)) => rest,
            Some(_) => return Err("name a folder, or s3://BUCKET".into()),
            None => {
                fs::create_dir_all(place)?;
                let objects = LocalFileSystem::new_with_prefix(place)?.with_fsync(true);
                return Ok(Self { objects: Box::new(objects), folder: FOLDER.into() });
            }
        };
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        if bucket.is_empty() {
            return Err("it names no bucket".into());
        }
        let builder = AmazonS3Builder::from_env().with_bucket_name(bucket);
        let endpoint = builder.get_config_value(&AmazonS3ConfigKey::Endpoint);
        let builder = builder
            .with_allow_http(endpoint.is_some_and(|it| it.starts_with("http://")))
            .with_retry(RetryConfig { max_retries: RETRIES, ..RetryConfig::default() });
        Ok(Self {
            objects: Box::new(builder.build()?),
            folder: format!("{prefix}/{FOLDER}").into(),
        })
    }

    /// Returns the digest.
    pub(super) async fn put(&self, image: Bytes) -> Result<String, String> {
        let digest = hex::encode(Sha256::digest(&image));
        let path = self.folder.clone().join(digest.as_str());
        match timeout(PUT_TIMEOUT, self.objects.put(&path, image.into())).await {
            Ok(Ok(_)) => Ok(digest),
            Ok(Err(error)) => Err(abridge(&error.to_string(), 400).into_owned()),
            Err(_) => Err(format!("it did not answer within {PUT_TIMEOUT:?}")),
        }
    }
}
