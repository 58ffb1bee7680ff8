//! A mirror under a prefix in an S3 bucket.

use std::io;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use nvthreads::resume::Mirror;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, RetryConfig};

use super::http::Transport;

/// The variables whose values no message may show.
const SECRETS: [&str; 5] = [
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_TOKEN",
    "AWS_ACCESS_KEY_ID",
    "AWS_SSE_CUSTOMER_KEY_BASE64",
];
const ENDPOINTS: [&str; 3] = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"];

pub struct S3 {
    client: AmazonS3,
    bucket: String,
    prefix: Path,
}

impl S3 {
    /// `place` is `BUCKET/PREFIX`. All else comes from the `AWS_*` variables.
    pub fn open(place: &str) -> Result<Self> {
        let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
        let is_name = |sign: char| sign.is_ascii_alphanumeric() || ".-_".contains(sign);
        ensure!(
            !bucket.is_empty() && bucket.chars().all(is_name),
            "--mirror: s3:// must be followed by the name of a bucket. The server goes in AWS_ENDPOINT_URL, \
            and credentials in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        );
        for (name, value) in
            ENDPOINTS.iter().filter_map(|name| Some((name, std::env::var(name).ok()?)))
        {
            let url = value.parse::<ureq::http::Uri>().ok().filter(|_| !value.contains('@'));
            let is_sound =
                url.is_some_and(|url| matches!(url.scheme_str(), Some("http" | "https")));
            ensure!(
                is_sound,
                "{name} must be like https://HOST:PORT or http://HOST:PORT, with no credentials in it"
            );
        }
        for name in SECRETS {
            let value = std::env::var(name).unwrap_or_default();
            ensure!(
                !value.contains(char::is_control),
                "{name} has a line break or another control character in it"
            );
        }
        let prefix = Path::from_iter(prefix.split('/').filter(|part| !part.is_empty()));
        // The sender tries again by itself, and the start should not hang.
        let retry = RetryConfig {
            max_retries: 6,
            retry_timeout: Duration::from_secs(10),
            ..RetryConfig::default()
        };
        let client = AmazonS3Builder::from_env()
            .with_bucket_name(bucket)
            .with_retry(retry)
            .with_disable_bulk_delete(true)
            .with_http_connector(Transport::new()?)
            .build()
            .map_err(|error| {
                anyhow!("the mirror s3://{bucket}/{prefix} cannot be reached: {}", describe(&error))
            })?;
        Ok(Self { client, bucket: bucket.into(), prefix })
    }

    fn path(&self, name: &str) -> Path {
        self.prefix.parts().chain([name.into()]).collect()
    }
}

impl Mirror for S3 {
    fn name(&self) -> String {
        format!("s3://{}/{}", self.bucket, self.prefix)
    }

    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let listed = wait_for(self.client.list_with_delimiter(Some(&self.prefix)))?;
        let name = |path: &Path| path.filename().unwrap_or_default().to_owned();
        // Some tools stand for a folder by an empty object of its name.
        let objects = listed.objects.iter().filter(|object| object.location != self.prefix);
        let objects = objects.map(|object| (name(&object.location), object.size));
        Ok(objects
            .chain(listed.common_prefixes.iter().map(|folder| (name(folder) + "/", 0)))
            .collect())
    }

    fn get(&self, name: &str, limit: Option<u64>) -> io::Result<Vec<u8>> {
        let path = self.path(name);
        let bytes = wait_for(async {
            match limit {
                Some(limit) => self.client.get_range(&path, 0..limit).await,
                None => self.client.get(&path).await?.bytes().await,
            }
        });
        Ok(bytes?.into())
    }

    fn put(&self, name: &str, bytes: Vec<u8>) -> io::Result<()> {
        wait_for(self.client.put(&self.path(name), bytes.into())).map(drop)
    }

    fn put_new(&self, name: &str, bytes: Vec<u8>) -> io::Result<bool> {
        match wait_for(self.client.put_opts(&self.path(name), bytes.into(), PutMode::Create.into()))
        {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            outcome => outcome.and(Ok(true)),
        }
    }

    fn delete(&self, name: &str) -> io::Result<()> {
        match wait_for(self.client.delete(&self.path(name))) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }
}

/// Runs a request in this thread. The tracer must have no other when it forks.
fn wait_for<T>(request: impl Future<Output = object_store::Result<T>>) -> io::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    runtime.block_on(request).map_err(|error| {
        let kind = match error {
            Error::NotFound { .. } => io::ErrorKind::NotFound,
            Error::AlreadyExists { .. } | Error::Precondition { .. } => {
                io::ErrorKind::AlreadyExists
            }
            _ => io::ErrorKind::Other,
        };
        io::Error::new(kind, describe(&error))
    })
}

/// A server's answer repeats the key and the signed request, so only its code and message are shown.
fn describe(error: &Error) -> String {
    let text = error.to_string();
    let element = |tag: &str| Some(text.split_once(&format!("<{tag}>"))?.1.split_once('<')?.0);
    let mut line = match (element("Code"), element("Message")) {
        (Some(code), message) => format!("{code}: {}", message.unwrap_or_default()),
        _ => {
            text.lines().next().unwrap_or_default().split('<').next().unwrap_or_default().to_owned()
        }
    };
    for secret in
        SECRETS.iter().filter_map(|name| std::env::var(name).ok()).filter(|it| !it.is_empty())
    {
        line = line.replace(&secret, "***");
    }
    // A query may hold a token.
    let words = line.split(' ').map(|word| {
        word.split_once('?').filter(|_| word.contains("://")).map_or(word, |url| url.0)
    });
    let hint = match line.contains("/latest/api/token") {
        true => "; are AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY set?",
        false => "",
    };
    words.collect::<Vec<_>>().join(" ") + hint
}
