//! How a case ends.

use std::panic::Location;

use verbs_core::{Error, ErrorKind, PostError};

/// How a case ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The device did all that the case expects.
    Passed,
    /// It did not: what went wrong.
    Failed(String),
    /// The case needs what the device lacks: what that is.
    Skipped(String),
}

impl Outcome {
    pub(crate) fn of(result: Check) -> Self {
        result.map_or_else(|Stop(outcome)| outcome, |()| Self::Passed)
    }
}

/// The early end of a case. Any error is a failure, unless the case says otherwise.
#[derive(Debug)]
pub(crate) struct Stop(Outcome);

pub(crate) type Check<T = ()> = Result<T, Stop>;

impl<E: std::error::Error> From<E> for Stop {
    #[track_caller]
    fn from(error: E) -> Self {
        failure(error.to_string())
    }
}

#[track_caller]
pub(crate) fn failure(message: impl std::fmt::Display) -> Stop {
    let place = Location::caller();
    let file = place.file().rsplit('/').next().unwrap_or_default();
    Stop(Outcome::Failed(format!("{message} ({file}:{})", place.line())))
}

pub(crate) fn skip_if(lacking: bool, reason: &str) -> Check {
    if lacking { Err(Stop(Outcome::Skipped(reason.into()))) } else { Ok(()) }
}

/// For a step that has another way if the device lacks the feature.
pub(crate) fn unless_skipped<T>(step: Check<T>) -> Check<Option<T>> {
    match step {
        Err(Stop(Outcome::Skipped(_))) => Ok(None),
        other => other.map(Some),
    }
}

/// For the one step of a case at which a device may say that it lacks the feature.
pub(crate) trait OrSkip<T> {
    fn or_skip(self) -> Check<T>;
}

impl<T> OrSkip<T> for Result<T, Error> {
    #[track_caller]
    fn or_skip(self) -> Check<T> {
        if let Err(error) = &self {
            let lacking =
                matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::PermissionDenied);
            skip_if(lacking, &error.to_string())?;
        }
        Ok(self?)
    }
}

impl OrSkip<()> for Result<(), PostError> {
    #[track_caller]
    fn or_skip(self) -> Check {
        skip_if(self == Err(PostError::Unsupported), "the device lacks the operation")?;
        Ok(self?)
    }
}

macro_rules! check {
    ($holds:expr, $($message:tt)+) => {
        if !$holds {
            return Err($crate::verdict::failure(format_args!($($message)+)));
        }
    };
}

macro_rules! check_eq {
    ($found:expr, $expected:expr) => {{
        let (found, expected) = ($found, $expected);
        $crate::verdict::check!(
            found == expected,
            "`{}` is {found:?}, not {expected:?}",
            stringify!($found)
        );
    }};
}

pub(crate) use {check, check_eq};
