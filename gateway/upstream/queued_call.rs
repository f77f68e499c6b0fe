//! What a stream needs of a call.

use std::{sync::Arc, time::Duration};

use bytestring::ByteString;

use super::{CallEvents, CallTimer};
use crate::{gateway::budget::RequestBudget, proto::v1::Invoke};

/// A call that came in here or at another node.
pub(in crate::gateway) trait QueuedCall: Send + Sync {
    fn arguments(&self) -> &ByteString;
    /// None if its caller wants none.
    fn events(&self) -> Option<&Arc<CallEvents>>;
    fn subject(&self) -> &str;
    fn request_budget(&self) -> &RequestBudget;
    fn timer(&self) -> &CallTimer;
    /// Without the arguments, which the transport adds.
    fn to_invoke(&self, call_id: u64, left: Duration) -> Invoke;
}
