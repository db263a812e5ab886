//! Objects that are written once and never overwritten.

use aws_sdk_s3::primitives::ByteStream;

use crate::{Aws, Error, Result, call::found};

/// An object's content and version tag.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Object {
    /// Its bytes.
    pub content: Vec<u8>,
    /// Its ETag.
    pub etag: String,
}

/// Whether a condition did not hold, or another writer was at the same key.
fn lost(error: &Error) -> bool {
    matches!(error.code.as_str(), "PreconditionFailed" | "ConditionalRequestConflict")
}

impl Aws {
    /// The object, if there is one.
    pub async fn object(&self, bucket: &str, key: &str) -> Result<Option<Object>> {
        let resource = format!("s3://{bucket}/{key}");
        let Some(output) = found(call!(self, "s3:GetObject", &resource, self.s3.get_object().bucket(bucket).key(key)))?
        else {
            return Ok(None);
        };
        let body = output.body.collect().await;
        let body = body.map_err(|error| Error {
            action: "s3:GetObject",
            resource,
            code: String::new(),
            message: error.to_string(),
        })?;
        Ok(Some(Object { content: body.to_vec(), etag: output.e_tag.unwrap_or_default() }))
    }

    /// Writes the object unless there is one. `false` may also mean that a retry met its own first try.
    pub async fn create_object(&self, bucket: &str, key: &str, content: &[u8]) -> Result<bool> {
        let send = || {
            self.s3
                .put_object()
                .bucket(bucket)
                .key(key)
                .if_none_match("*")
                .body(ByteStream::from(content.to_vec()))
                .send()
        };
        match self.call("s3:PutObject", &format!("s3://{bucket}/{key}"), send).await {
            Err(error) if lost(&error) => Ok(false),
            other => other.map(|_| true),
        }
    }

    /// Deletes the object if it is still the one with this ETag.
    pub async fn delete_object(&self, bucket: &str, key: &str, etag: &str) -> Result<()> {
        match call!(
            self,
            "s3:DeleteObject",
            &format!("s3://{bucket}/{key}"),
            self.s3.delete_object().bucket(bucket).key(key).if_match(etag)
        ) {
            Err(error) if lost(&error) || error.is_not_found() => Ok(()),
            other => other.map(drop),
        }
    }
}
