//! Why a request to an object store failed, and what to do about it.
//!
//! Of a server's answer, only its status and its error code are repeated. The rest of it can quote
//! the request, with its token.

use std::fmt;
use std::io::{self, ErrorKind};

use crate::storage::object_access::RequestClass;
use crate::storage::object_address::Provider;

#[derive(Debug, thiserror::Error)]
pub(super) enum ObjectError {
    #[error("{0} is not an endpoint; write it as https://HOST:PORT, with no user and no query")]
    Endpoint(&'static str),
    #[error("the region is not valid; write it like eu-west-1")]
    Region,
    #[error("cannot read the AWS profile: {0}")]
    Profile(#[source] reqsign_core::Error),
    #[error("cannot read the keys of [s3]: {0}")]
    Keys(#[source] io::Error),
    #[error("found no usable credentials ({cause}); {}", credential_advice(*provider))]
    Credentials {
        provider: Provider,
        #[source]
        cause: reqsign_core::Error,
    },
    #[error("cannot build the request: {0}")]
    Request(#[from] ureq::http::Error),
    #[error("no complete answer came from {url}: {cause}")]
    Unanswered {
        url: String,
        #[source]
        cause: ureq::Error,
    },
    #[error(transparent)]
    Refused(Refusal),
    #[error(
        "the server's answer is not understood ({0}); is the endpoint that of an object store?"
    )]
    NotXml(#[from] quick_xml::DeError),
    #[error("the server's answer is not understood: it has no valid {0}")]
    Lacks(&'static str),
    #[error("the server's listing {0}, so it cannot be trusted")]
    Listing(&'static str),
}

/// What a request does, which decides the permission that it needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Permission {
    List,
    ListUploads,
    ListParts,
    Read,
    Write,
    Delete,
    Abort,
    ReadLifecycle,
    ReadVersioning,
}

impl Permission {
    pub fn class(self) -> RequestClass {
        match self {
            Self::List | Self::ListUploads | Self::ListParts => RequestClass::List,
            Self::Read | Self::ReadLifecycle | Self::ReadVersioning => RequestClass::Read,
            Self::Write => RequestClass::Write,
            Self::Delete | Self::Abort => RequestClass::Delete,
        }
    }

    pub fn permission(self, provider: Provider) -> &'static str {
        match (provider, self) {
            (Provider::S3, Self::List) => "s3:ListBucket",
            (Provider::S3, Self::ListUploads) => "s3:ListBucketMultipartUploads",
            (Provider::S3, Self::ListParts) => "s3:ListMultipartUploadParts",
            (Provider::S3, Self::Read) => "s3:GetObject",
            (Provider::S3, Self::Write) => "s3:PutObject",
            (Provider::S3, Self::Delete) => "s3:DeleteObject",
            (Provider::S3, Self::Abort) => "s3:AbortMultipartUpload",
            (Provider::S3, Self::ReadLifecycle) => "s3:GetLifecycleConfiguration",
            (Provider::S3, Self::ReadVersioning) => "s3:GetBucketVersioning",
            (Provider::Gcs, Self::List) => "storage.objects.list",
            (Provider::Gcs, Self::Write) => "storage.objects.create",
            (Provider::Gcs, Self::Delete) => "storage.objects.delete",
            (Provider::Gcs, _) => "storage.objects.get",
            (Provider::Azure, Self::Write | Self::Delete) => {
                "the role Storage Blob Data Contributor"
            }
            (Provider::Azure, _) => "the role Storage Blob Data Reader",
        }
    }
}

/// An error that the server sent.
#[derive(Clone, Debug, thiserror::Error)]
pub(super) struct Refusal {
    pub provider: Provider,
    pub access: Permission,
    pub status: u16,
    /// Letters and digits only. It is empty if the answer had no body.
    pub code: String,
    /// The bucket's region, if the server named another than the request did.
    pub other_region: Option<String>,
}

impl Refusal {
    pub fn is_transient(&self) -> bool {
        let codes = ["SlowDown", "InternalError", "ServiceUnavailable", "RequestTimeout"];
        matches!(self.status, 408 | 429 | 500 | 502..=504) || codes.contains(&self.code.as_str())
    }

    /// Whether the object or upload is not there. A missing bucket does not show that, and neither
    /// does a 404 from something that is no object store.
    pub fn is_not_found(&self) -> bool {
        let codes = ["NoSuchKey", "BlobNotFound", "NoSuchUpload", "NoSuchLifecycleConfiguration"];
        codes.contains(&self.code.as_str())
    }

    fn has_wrong_credentials(&self) -> bool {
        let codes = [
            "InvalidAccessKeyId",
            "SignatureDoesNotMatch",
            "ExpiredToken",
            "InvalidToken",
            "AuthenticationFailed",
        ];
        self.status == 401 || codes.contains(&self.code.as_str())
    }

    pub fn is_denied(&self) -> bool {
        (self.status == 403 || self.code == "AccessDenied")
            && !self.has_wrong_credentials()
            && self.code != "RequestTimeTooSkewed"
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let answer = format!("{} {}", self.status, self.code);
        let answer = answer.trim_end();
        match self.code.as_str() {
            _ if let Some(region) = &self.other_region => {
                write!(
                    f,
                    "the bucket is in the region {region} ({answer}); set AWS_REGION, or `region` in [s3], to that"
                )
            }
            _ if self.has_wrong_credentials() => {
                write!(
                    f,
                    "the server rejects the credentials ({answer}); {}",
                    credential_advice(self.provider)
                )
            }
            _ if self.is_denied() => write!(
                f,
                "access is denied ({answer}); grant {}",
                self.access.permission(self.provider)
            ),
            "NoSuchBucket" | "ContainerNotFound" => {
                write!(f, "the bucket does not exist ({answer})")
            }
            "RequestTimeTooSkewed" => {
                write!(f, "this machine's clock is far from the server's ({answer})")
            }
            "PermanentRedirect" | "AuthorizationHeaderMalformed" => {
                write!(
                    f,
                    "the region is wrong ({answer}); set AWS_REGION, or `region` in [s3], to the bucket's"
                )
            }
            _ if self.is_transient() => write!(
                f,
                "the server is still busy or failing ({answer}); the next run will try again"
            ),
            _ => write!(f, "the server answered {answer}"),
        }
    }
}

fn credential_advice(provider: Provider) -> &'static str {
    match provider {
        Provider::S3 => "check the keys in [s3], the AWS variables, the profile or the role",
        Provider::Gcs => "check GOOGLE_APPLICATION_CREDENTIALS, or the machine's service account",
        Provider::Azure => {
            "check AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_ACCOUNT_KEY, or the machine's identity"
        }
    }
}

impl ObjectError {
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Refused(refusal) => refusal.is_transient(),
            Self::Credentials { cause, .. } => cause.is_retryable(),
            Self::Unanswered { .. } | Self::NotXml(_) => true,
            _ => false,
        }
    }

    pub fn refusal(&self) -> Option<&Refusal> {
        if let Self::Refused(refusal) = self { Some(refusal) } else { None }
    }
}

impl From<ObjectError> for io::Error {
    fn from(error: ObjectError) -> Self {
        let kind = match error.refusal() {
            Some(refusal) if refusal.is_not_found() => ErrorKind::NotFound,
            Some(refusal) if refusal.is_denied() => ErrorKind::PermissionDenied,
            _ => ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}
