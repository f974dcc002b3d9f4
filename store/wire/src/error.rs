//! The stable error codes.

use serde::{Deserialize, Serialize};

macro_rules! codes {
    ($($name:ident = $number:literal, $label:literal, $text:literal;)+) => {
        /// Why an operation failed. Numbers and labels never change.
        ///
        /// Only [`ErrorCode::OutcomeUnknown`] may have taken effect.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
        #[serde(from = "u8", into = "u8")]
        #[non_exhaustive]
        pub enum ErrorCode {
            $(#[doc = $text] #[error($text)] $name = $number,)+
        }

        impl ErrorCode {
            /// A short name for logs, metrics and scripts.
            pub fn label(self) -> &'static str {
                match self {
                    $(Self::$name => $label,)+
                }
            }
        }

        /// A number from a later release reads as [`ErrorCode::Other`].
        impl From<u8> for ErrorCode {
            fn from(number: u8) -> Self {
                match number {
                    $($number => Self::$name,)+
                    _ => Self::Other,
                }
            }
        }
    };
}

codes! {
    Application = 16, "application", "the extension returned an error";
    Fault = 17, "fault", "the extension was stopped";
    Conflict = 18, "conflict", "the records changed meanwhile";
    Overloaded = 19, "overloaded", "the server is overloaded";
    Quota = 20, "quota", "a limit of the tenant was reached";
    OutcomeUnknown = 21, "outcome-unknown", "no answer came, and the write may have taken effect";
    Invalid = 22, "invalid", "the request is not valid";
    TooLarge = 23, "too-large", "a key, value or message is too large";
    UnknownFunction = 24, "unknown-function", "no such function";
    Denied = 25, "denied", "the key was refused";
    ConnectionLost = 26, "connection-lost", "the server does not know this connection";
    Unreachable = 27, "unreachable", "the server did not answer";
    Throttled = 28, "throttled", "the tenant's calls are paused after a runaway";
    ReadOnly = 29, "read-only", "the tenant is not taking writes";
    Outdated = 30, "outdated", "the extension has been replaced";
    NotFound = 31, "not-found", "no such item";
    Exists = 32, "exists", "it exists already";
    Storage = 33, "storage", "the disk failed or is full";
    Rejected = 34, "rejected", "the artifact was refused";
    Other = 255, "other", "the operation failed";
}

impl From<ErrorCode> for u8 {
    fn from(code: ErrorCode) -> Self {
        code as Self
    }
}
