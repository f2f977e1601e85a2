//! Requests made by patching digits into one encoded message, and the verdict in an answer.

use prost::Message;

use super::frames::{self, grpc_body, word};
use super::{KeyOrder, Plan};
use crate::limiter::LeaseCall;
use crate::proto::descriptor::RateLimitDescriptor;
use crate::proto::descriptor::rate_limit_descriptor::Entry;
use crate::proto::rls::RateLimitRequest;
use crate::proto::rls::rate_limit_response::Code;

pub(super) struct Requests {
    body: Vec<u8>,
    /// Descriptors have equal lengths, end the body, and end with their values.
    descriptor_bytes: usize,
    /// One for each descriptor.
    values: Vec<Values>,
    digits: usize,
    order: KeyOrder,
    /// With leases, the header of the latest call.
    header: Option<Vec<u8>>,
}

/// Each position has values of its own, so a service that counts by position, as Limitador does,
/// holds as many buckets as one that does not.
struct Values {
    first: u64,
    step: u64,
    count: u64,
}

impl Requests {
    pub(super) fn new(plan: &Plan) -> Self {
        let entry =
            Entry { key: plan.key.clone().into(), value: vec![b'0'; plan.value_length()].into() };
        let descriptor = RateLimitDescriptor { entries: vec![entry], ..Default::default() };
        let body_with = |count| {
            grpc_body(&RateLimitRequest {
                domain: plan.domain.clone().into(),
                descriptors: vec![descriptor.clone(); count],
                hits_addend: 0,
            })
        };
        let step = plan.descriptors as u64;
        let own = |first| Values { first, step, count: (plan.keys - first).div_ceil(step) };
        let shared = plan.shared.iter().scan(plan.keys, |next, &count| {
            Some(Values {
                first: std::mem::replace(next, next.wrapping_add(count)),
                step: 1,
                count,
            })
        });
        let values: Vec<_> = (0..step).map(own).chain(shared).collect();
        Self {
            body: body_with(values.len()),
            descriptor_bytes: body_with(1).len() - body_with(0).len(),
            values,
            digits: plan.key_digits(),
            order: plan.order,
            header: plan.leases.then(Vec::new),
        }
    }

    /// A further header, and the body. They depend on `number` alone, so a call that is sent again
    /// names the same buckets.
    pub(super) fn call(&mut self, mut number: u64) -> (&[u8], &[u8]) {
        if let Some(header) = &mut self.header {
            let name = [LeaseCall::ACQUIRE_HEADER, LeaseCall::RELEASE_HEADER][number as usize % 2];
            number /= 2;
            header.clear();
            frames::unindexed_field(header, name, &format!("{}-{number}", std::process::id()));
        }
        let mut random = match self.order {
            KeyOrder::Random { seed } => {
                Some(fastrand::Rng::with_seed(fastrand::Rng::with_seed(number).u64(..) ^ seed))
            }
            KeyOrder::Sequential => None,
        };
        let descriptors = self.body.rchunks_mut(self.descriptor_bytes);
        for (&Values { first, step, count }, descriptor) in
            self.values.iter().rev().zip(descriptors)
        {
            let choice = random.as_mut().map_or_else(|| number % count, |rng| rng.u64(..count));
            let mut value = first.wrapping_add(choice * step);
            for digit in descriptor.iter_mut().rev().take(self.digits) {
                *digit = b'0' + (value % 10) as u8;
                value /= 10;
            }
        }
        (self.header.as_deref().unwrap_or_default(), &self.body)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CallResult {
    Ok,
    OverLimit,
    Failed(Failure),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Failure {
    NoMessage,
    BadMessage,
    Reset,
    Disconnected,
    Unanswered,
}

impl Failure {
    pub(super) const fn describe(self) -> &'static str {
        match self {
            Self::NoMessage => "ended with a gRPC error",
            Self::BadMessage => "answered neither OK nor OVER_LIMIT",
            Self::Reset => "reset by the server",
            Self::Disconnected => "lost with their connection",
            Self::Unanswered => "never answered",
        }
    }
}

/// The one field of `RateLimitResponse` that decides; prost skips the rest without allocating.
#[derive(Message)]
struct Verdict {
    #[prost(int32, tag = "1")]
    overall_code: i32,
}

impl CallResult {
    /// What a response body says. `None` until it holds a whole message.
    pub(super) fn of(body: &[u8]) -> Option<Self> {
        let (length, message) = body.get(1..)?.split_at_checked(4)?;
        let verdict = Verdict::decode(message.get(..word(length)? as usize)?);
        Some(match verdict.map(|verdict| Code::try_from(verdict.overall_code)) {
            Ok(Ok(Code::Ok)) => Self::Ok,
            Ok(Ok(Code::OverLimit)) => Self::OverLimit,
            _ => Self::Failed(Failure::BadMessage),
        })
    }
}
