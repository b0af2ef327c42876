//! Why a command stops, and its exit status.

use hmem::ErrorKind;

pub type Result<T> = std::result::Result<T, Failure>;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The user asked for something that cannot be meant.
    #[error("{0}")]
    Usage(String),
    /// One piece of work failed. Others may succeed.
    #[error("{0}")]
    Failed(String),
    /// The other side is gone or silent, so no more work with it can succeed.
    #[error("{0}")]
    Lost(String),
}

impl Failure {
    pub fn usage(cause: impl ToString) -> Self {
        Self::Usage(cause.to_string())
    }

    pub fn status(&self) -> u8 {
        if matches!(self, Self::Usage(_)) { 2 } else { 1 }
    }
}

impl From<hmem::Error> for Failure {
    fn from(error: hmem::Error) -> Self {
        match error.kind() {
            ErrorKind::PeerLost => Self::Lost(error.to_string()),
            _ => Self::Failed(error.to_string()),
        }
    }
}

impl From<serde_json::Error> for Failure {
    fn from(error: serde_json::Error) -> Self {
        Self::Failed(format!("malformed JSON: {error}"))
    }
}

/// Fails with the formatted message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::failure::Failure::Failed(format!($($message)+)));
        }
    };
}
pub(crate) use ensure;
