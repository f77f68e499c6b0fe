//! Puts a check of ours in the place of one of the validator's keywords.

use jsonschema::{Keyword, ValidationError};

use super::value::{Metered, MeteredValue};
use crate::common::text::abridge;

pub(super) type Compiled = Result<Box<dyn for<'a> Keyword<'a, Metered>>, ValidationError<'static>>;

pub(super) trait Check: Send + Sync + 'static {
    fn passes(&self, value: MeteredValue<'_>) -> bool;
}

impl<F: Fn(MeteredValue<'_>) -> bool + Send + Sync + 'static> Check for F {
    fn passes(&self, value: MeteredValue<'_>) -> bool {
        self(value)
    }
}

/// `complaint` follows the name of a field that fails, as in "is not a multiple of 2".
pub(super) fn keyword(message: String, check: impl Check) -> Compiled {
    Ok(Box::new(Custom { message: abridge(&message, 500).into_owned(), check }))
}

struct Custom<C> {
    message: String,
    check: C,
}

impl<'a, C: Check> Keyword<'a, Metered> for Custom<C> {
    fn validate(&self, value: MeteredValue<'a>) -> Result<(), ValidationError<'a>> {
        self.check.passes(value).then_some(()).ok_or_else(|| ValidationError::custom(&self.message))
    }

    fn is_valid(&self, value: MeteredValue<'a>) -> bool {
        self.check.passes(value)
    }
}
