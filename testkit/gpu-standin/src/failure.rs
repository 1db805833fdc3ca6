//! Why a call fails.

use std::ffi::CStr;

/// The vendors agree on the numbers, and differ in the names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Code {
    InvalidValue = 1,
    OutOfMemory = 2,
    NotInitialized = 3,
    NoDevice = 100,
    InvalidDevice = 101,
    InvalidImage = 200,
    InvalidContext = 201,
    EccUncorrectable = 214,
    PeerAccessUnsupported = 217,
    InvalidHandle = 400,
    NotFound = 500,
    NotReady = 600,
    IllegalAddress = 700,
    PeerAccessAlreadyEnabled = 704,
    PeerAccessNotEnabled = 705,
    TooManyPeers = 711,
    NotPermitted = 800,
    Unknown = 999,
}

/// Each code with CUDA's name and HIP's.
pub const NAMES: [(Code, [&CStr; 2]); 18] = [
    (Code::EccUncorrectable, [c"CUDA_ERROR_ECC_UNCORRECTABLE", c"hipErrorECCNotCorrectable"]),
    (Code::InvalidValue, [c"CUDA_ERROR_INVALID_VALUE", c"hipErrorInvalidValue"]),
    (Code::OutOfMemory, [c"CUDA_ERROR_OUT_OF_MEMORY", c"hipErrorOutOfMemory"]),
    (Code::NotInitialized, [c"CUDA_ERROR_NOT_INITIALIZED", c"hipErrorNotInitialized"]),
    (Code::NoDevice, [c"CUDA_ERROR_NO_DEVICE", c"hipErrorNoDevice"]),
    (Code::InvalidDevice, [c"CUDA_ERROR_INVALID_DEVICE", c"hipErrorInvalidDevice"]),
    (Code::InvalidImage, [c"CUDA_ERROR_INVALID_IMAGE", c"hipErrorInvalidImage"]),
    (Code::InvalidContext, [c"CUDA_ERROR_INVALID_CONTEXT", c"hipErrorInvalidContext"]),
    (
        Code::PeerAccessUnsupported,
        [c"CUDA_ERROR_PEER_ACCESS_UNSUPPORTED", c"hipErrorPeerAccessUnsupported"],
    ),
    (Code::InvalidHandle, [c"CUDA_ERROR_INVALID_HANDLE", c"hipErrorInvalidHandle"]),
    (Code::NotFound, [c"CUDA_ERROR_NOT_FOUND", c"hipErrorNotFound"]),
    (Code::NotReady, [c"CUDA_ERROR_NOT_READY", c"hipErrorNotReady"]),
    (Code::IllegalAddress, [c"CUDA_ERROR_ILLEGAL_ADDRESS", c"hipErrorIllegalAddress"]),
    (
        Code::PeerAccessAlreadyEnabled,
        [c"CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED", c"hipErrorPeerAccessAlreadyEnabled"],
    ),
    (
        Code::PeerAccessNotEnabled,
        [c"CUDA_ERROR_PEER_ACCESS_NOT_ENABLED", c"hipErrorPeerAccessNotEnabled"],
    ),
    (Code::TooManyPeers, [c"CUDA_ERROR_TOO_MANY_PEERS", c"hipErrorUnknown"]),
    (Code::NotPermitted, [c"CUDA_ERROR_NOT_PERMITTED", c"hipErrorUnknown"]),
    (Code::Unknown, [c"CUDA_ERROR_UNKNOWN", c"hipErrorUnknown"]),
];

pub struct Failure {
    pub code: i32,
    /// The caller's mistake, if it is one.
    pub misuse: Option<String>,
}

pub type Result<T = ()> = std::result::Result<T, Failure>;

impl From<Code> for Failure {
    fn from(code: Code) -> Self {
        Self { code: code as i32, misuse: None }
    }
}

impl Code {
    pub fn misuse(self, why: impl Into<String>) -> Failure {
        Failure { code: self as i32, misuse: Some(why.into()) }
    }
}

impl Failure {
    /// Tells of a misuse on standard error, and gives the code to return.
    pub fn report(self, during: &str) -> i32 {
        if let Some(why) = self.misuse {
            eprintln!("gpu-standin: misuse in {during}: {why}");
        }
        self.code
    }
}

/// Fails with a misuse unless the condition holds.
macro_rules! require {
    ($condition:expr, $code:ident, $($why:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::failure::Code::$code.misuse(format!($($why)+)));
        }
    };
}
pub(crate) use require;
