//! The S3 bucket that stores file contents.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use aws_config::Region;
use aws_config::timeout::TimeoutConfig;
use aws_sdk_s3::config::{RequestChecksumCalculation, ResponseChecksumValidation};
use aws_sdk_s3::error::{DisplayErrorContext, SdkError};
use aws_sdk_s3::primitives::ByteStream;
use aws_sdk_s3::types::{ChecksumAlgorithm, CompletedMultipartUpload, CompletedPart, CreateBucketConfiguration};
use bytes::Bytes;
use futures::{Stream, TryFutureExt};
use hub_domain::FileId;
use hub_model::{Error, Reason, Result};
use hub_runtime::telemetry::metrics::{self, Store};
use hub_runtime::telemetry::spans;
use tokio::sync::OnceCell;
use tracing::Span;

use crate::config::BucketConfig;

#[derive(Clone)]
pub struct Bucket {
    s3: aws_sdk_s3::Client,
    name: String,
    /// Object Lock requires a checksum on each write.
    checksum_algorithm: Option<ChecksumAlgorithm>,
    existence_check: Arc<OnceCell<()>>,
}

fn report_s3_error(cause: impl std::error::Error) -> Error {
    tracing::warn!(cause = %DisplayErrorContext(cause), "an S3 call failed");
    Reason::Unavailable.with_message("the file store is unavailable")
}

fn report_write_error(cause: impl std::error::Error) -> Error {
    metrics::record_write_failures(Store::S3, 1);
    report_s3_error(cause)
}

fn get_status<E>(error: &SdkError<E>) -> Option<u16> {
    error.raw_response().map(|response| response.status().as_u16())
}

pub fn format_object_key(file: FileId) -> String {
    file.0.simple().to_string()
}

impl Bucket {
    pub async fn connect(settings: &BucketConfig) -> Self {
        metrics::record_write_failures(Store::S3, 0);
        let timeouts =
            TimeoutConfig::builder().connect_timeout(Duration::from_secs(3)).read_timeout(Duration::from_secs(60));
        let mut loader = aws_config::from_env().timeout_config(timeouts.build());
        if let Some(region) = &settings.region {
            loader = loader.region(Region::new(region.clone()));
        }
        if let Some(credentials) = &settings.credentials {
            loader = loader.credentials_provider(credentials.clone());
        }
        let mut config = aws_sdk_s3::config::Builder::from(&loader.load().await)
            .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
            .response_checksum_validation(ResponseChecksumValidation::WhenRequired);
        if let Some(endpoint) = &settings.endpoint {
            config = config.endpoint_url(endpoint).force_path_style(true);
        }
        Self {
            s3: aws_sdk_s3::Client::from_conf(config.build()),
            name: settings.name.clone(),
            checksum_algorithm: settings.sends_checksums.then_some(ChecksumAlgorithm::Crc32),
            existence_check: Arc::default(),
        }
    }

    async fn trace_call<T>(&self, operation: &str, call: impl Future<Output = Result<T>>) -> Result<T> {
        let span = match spans::is_sampled() {
            false => Span::none(),
            true => tracing::info_span!(
                "s3",
                otel.name = format!("S3.{operation}"),
                otel.kind = "client",
                rpc.system.name = "aws-api",
                aws.s3.bucket = self.name
            ),
        };
        let result = call.await;
        spans::end_span(&span, [], result.is_err().then_some("unavailable"));
        result
    }

    /// Creates the bucket if it is missing. A role with access only to objects gets 403 here, which is not an error.
    pub async fn ensure_exists(&self) -> Result<()> {
        let is_missing = async || match self.s3.head_bucket().bucket(&self.name).send().await {
            Ok(_) => Ok(false),
            Err(error) => match get_status(&error) {
                Some(status @ (403 | 404)) => Ok(status == 404),
                _ => Err(report_write_error(error)),
            },
        };
        // S3 requires the region in the request, except for us-east-1, where it rejects it.
        let region = self.s3.config().region().map(Region::as_ref).filter(|region| *region != "us-east-1");
        let location =
            region.map(|region| CreateBucketConfiguration::builder().location_constraint(region.into()).build());
        let create_if_missing = async || {
            let request = self.s3.create_bucket().bucket(&self.name).set_create_bucket_configuration(location);
            if is_missing().await?
                && let Err(error) = request.send().await
                && is_missing().await?
            {
                return Err(report_write_error(error));
            }
            Ok(())
        };
        self.existence_check.get_or_try_init(|| self.trace_call("HeadBucket", create_if_missing())).await.copied()
    }

    pub async fn put_object(&self, file: FileId, bytes: Bytes) -> Result<()> {
        let request = self.s3.put_object().bucket(&self.name).key(format_object_key(file)).body(bytes.into());
        let request = request.set_checksum_algorithm(self.checksum_algorithm.clone());
        self.trace_call("PutObject", request.customize().disable_payload_signing().send().map_err(report_write_error))
            .await
            .map(drop)
    }

    pub async fn create_multipart_upload(&self, file: FileId) -> Result<String> {
        let request = self.s3.create_multipart_upload().bucket(&self.name).key(format_object_key(file));
        let request = request.set_checksum_algorithm(self.checksum_algorithm.clone()).send();
        Ok(self
            .trace_call("CreateMultipartUpload", request.map_err(report_write_error))
            .await?
            .upload_id
            .unwrap_or_default())
    }

    pub async fn upload_part(
        &self,
        file: FileId,
        upload_id: &str,
        part_number: i32,
        bytes: Bytes,
    ) -> Result<CompletedPart> {
        let request = self
            .s3
            .upload_part()
            .bucket(&self.name)
            .key(format_object_key(file))
            .upload_id(upload_id)
            .part_number(part_number)
            .set_checksum_algorithm(self.checksum_algorithm.clone());
        let request = request.body(bytes.into()).customize().disable_payload_signing();
        let response = self.trace_call("UploadPart", request.send().map_err(report_write_error)).await?;
        Ok(CompletedPart::builder()
            .part_number(part_number)
            .set_e_tag(response.e_tag)
            .set_checksum_crc32(response.checksum_crc32)
            .build())
    }

    pub async fn complete_multipart_upload(
        &self,
        file: FileId,
        upload_id: &str,
        parts: Vec<CompletedPart>,
    ) -> Result<()> {
        let parts = CompletedMultipartUpload::builder().set_parts(Some(parts)).build();
        let request =
            self.s3.complete_multipart_upload().bucket(&self.name).key(format_object_key(file)).upload_id(upload_id);
        self.trace_call("CompleteMultipartUpload", request.multipart_upload(parts).send().map_err(report_write_error))
            .await
            .map(drop)
    }

    async fn open_range(&self, file: FileId, range: Range<u64>) -> Result<ByteStream> {
        let request = self.s3.get_object().bucket(&self.name).key(format_object_key(file));
        let request = request.range(format!("bytes={}-{}", range.start, range.end - 1));
        Ok(self.trace_call("GetObject", request.send().map_err(report_s3_error)).await?.body)
    }

    /// A store closes a response that is not read for a while, so a broken response is resumed if it made progress.
    pub async fn get_object(
        &self,
        file: FileId,
        offset: u64,
        length: u64,
    ) -> Result<impl Stream<Item = Result<Bytes>> + use<>> {
        let (bucket, mut range) = (self.clone(), offset..offset + length);
        let (mut body, mut request_offset) = (self.open_range(file, range.clone()).await?, offset);
        Ok(async_stream::try_stream! {
            while !range.is_empty() {
                match body.try_next().await {
                    Ok(None) => break,
                    Ok(Some(chunk)) => {
                        range.start += chunk.len() as u64;
                        yield chunk;
                    }
                    Err(error) if range.start == request_offset => Err(report_s3_error(error))?,
                    Err(_) => (body, request_offset) = (bucket.open_range(file, range.clone()).await?, range.start),
                }
            }
        })
    }

    /// Returns `None` if the object is absent.
    pub async fn get_object_size(&self, file: FileId) -> Result<Option<i64>> {
        match self.s3.head_object().bucket(&self.name).key(format_object_key(file)).send().await {
            Err(error) if get_status(&error) == Some(404) => Ok(None),
            result => Ok(result.map_err(report_s3_error)?.content_length),
        }
    }

    /// Succeeds if the object is absent (404), or its multipart upload is already complete (any 4xx). Returns whether
    /// the response reports a delete marker.
    pub async fn delete_object(&self, file: FileId, upload_id: Option<&str>) -> Result<bool> {
        if let Some(upload_id) = upload_id
            && let Err(error) = self
                .s3
                .abort_multipart_upload()
                .bucket(&self.name)
                .key(format_object_key(file))
                .upload_id(upload_id)
                .send()
                .await
            && !matches!(get_status(&error), Some(400..500))
        {
            return Err(report_s3_error(error));
        }
        match self.s3.delete_object().bucket(&self.name).key(format_object_key(file)).send().await {
            Err(error) if get_status(&error) == Some(404) => Ok(false),
            result => Ok(result.map_err(report_s3_error)?.delete_marker == Some(true)),
        }
    }

    /// Deletes the delete markers last, so that the object stays hidden if a version is locked.
    ///
    /// Without `has_marker`, versions can still remain from before versioning was suspended. A store or a role that cannot
    /// list versions is then assumed to have none.
    pub async fn delete_versions(&self, file: FileId, has_marker: bool) -> Result<()> {
        let key = format_object_key(file);
        let listing = match self.s3.list_object_versions().bucket(&self.name).prefix(&key).send().await {
            Err(error) if !has_marker && matches!(get_status(&error), Some(400..=499 | 501)) => return Ok(()),
            result => result.map_err(report_s3_error)?,
        };
        let versions = listing.versions().iter().map(|version| (version.key(), version.version_id()));
        let markers = listing.delete_markers().iter().map(|marker| (marker.key(), marker.version_id()));
        for (_, version_id) in versions.chain(markers).filter(|(listed_key, _)| *listed_key == Some(&key)) {
            let request = self.s3.delete_object().bucket(&self.name).key(&key).version_id(version_id.unwrap_or("null"));
            request.send().await.map_err(report_s3_error)?;
        }
        Ok(())
    }
}
