//! Decodes a provider's messages, and refuses those that would swell when decoded.
//!
//! Two bytes on the wire can be an empty offer, which takes hundreds in memory. So the entries of
//! each list are counted first, where they lie.

use bytes::Bytes;
use prost::{
    DecodeError, Message as _,
    encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field},
};
use tokio::task::spawn_blocking;
use tonic::Status;

use crate::{
    gateway::config::Limits,
    proto::{
        codes, field_numbers as field,
        v1::{AttachRequest, CallFinished, ToolError, attach_request::Message},
    },
};

/// What a content block takes in memory besides its text.
pub(super) const BLOCK_BYTES: usize = 64;
/// So few take no time or memory to speak of.
const FEW_FIELDS: usize = 4096;
/// Suffixes, extensions and model inputs, on average.
const LIST_ITEMS_PER_TOOL: usize = 128;

#[expect(clippy::large_enum_variant, reason = "nearly all are of the large kind")]
pub(super) enum Decoded {
    /// None: a kind that we do not know, from a newer provider.
    Message(Option<Message>),
    OversizedBundle {
        bundle: String,
        problem: String,
    },
}

pub(super) async fn decode(message: Bytes, limits: &Limits) -> Result<Decoded, Status> {
    let is_small = message.len() <= 2 * FEW_FIELDS || Counts::of(&message, FEW_FIELDS).is_some();
    let decoded = match is_small {
        true => whole(message),
        false => {
            let limits = limits.clone();
            let decoding = spawn_blocking(move || within_limits(message, &limits)).await;
            decoding.map_err(|_| Status::internal("decoding its message failed"))?
        }
    };
    decoded.map_err(|problem| Status::internal(problem.to_string()))
}

/// Only a result may be handled after what follows it.
pub(super) fn is_result(message: &[u8]) -> bool {
    Counts::of(message, FEW_FIELDS).is_some_and(|it| it.is_result)
}

/// For what [`is_result`] has counted.
pub(super) fn decode_result(message: Bytes) -> Result<Decoded, Status> {
    whole(message).map_err(|problem| Status::internal(problem.to_string()))
}

fn whole(message: Bytes) -> Result<Decoded, DecodeError> {
    AttachRequest::decode(message).map(|it| Decoded::Message(it.message))
}

fn within_limits(message: Bytes, limits: &Limits) -> Result<Decoded, DecodeError> {
    let mut counts = Counts { fields_left: usize::MAX, ..Counts::default() };
    // Decoding stops where counting did, and says what is wrong there.
    let _ = counts.read(&message, Kind::Request);
    let Counts { offers, list_items, blocks, bundle, call_id, is_result, .. } = counts;
    let max_tools = limits.tools_per_bundle;
    let max_items = (max_tools * LIST_ITEMS_PER_TOOL).max(FEW_FIELDS);
    let max_blocks = (limits.result_bytes / BLOCK_BYTES).max(FEW_FIELDS);
    if offers <= max_tools && list_items <= max_items && blocks <= max_blocks {
        return whole(message);
    }
    Ok(match is_result {
        true => {
            let problem = format!(
                "The call ran, but its result has {blocks} content blocks, and the limit is {max_blocks}. Ask for less."
            );
            let result = Some(ToolError::new(codes::RESULT_TOO_LARGE, problem).into());
            Decoded::Message(Some(Message::Finished(CallFinished {
                call_id,
                result,
                ..CallFinished::default()
            })))
        }
        false => {
            let problem = match offers > max_tools {
                true => format!(
                    "The bundle has {offers} tools, and limits.tools_per_bundle is {max_tools}. Split it."
                ),
                false => format!(
                    "The bundle's offers list {list_items} suffixes, extensions and model inputs, and the limit is {max_items}."
                ),
            };
            Decoded::OversizedBundle { bundle, problem }
        }
    })
}

/// The messages that lead to a list.
#[derive(Clone, Copy)]
enum Kind {
    Request,
    Register,
    Extras,
    Offer,
    Tool,
    SuffixMatch,
    Folder,
    SecretNeeds,
    Finished,
    Result,
}

#[derive(Default)]
struct Counts {
    fields_left: usize,
    offers: usize,
    list_items: usize,
    blocks: usize,
    /// What a refusal needs: whether the message is a result or a bundle, and which.
    is_result: bool,
    call_id: u64,
    bundle: String,
}

impl Counts {
    /// None if it is malformed, or has more fields.
    fn of(message: &[u8], max_fields: usize) -> Option<Self> {
        let mut counts = Self { fields_left: max_fields, ..Self::default() };
        counts.read(message, Kind::Request).map(|()| counts)
    }

    fn read(&mut self, mut rest: &[u8], kind: Kind) -> Option<()> {
        while !rest.is_empty() {
            self.fields_left = self.fields_left.checked_sub(1)?;
            let (number, wire_type) = decode_key(&mut rest).ok()?;
            if let (Kind::Finished, field::CallFinished::CALL_ID, WireType::Varint) =
                (kind, number, wire_type)
            {
                self.call_id = decode_varint(&mut rest).ok()?;
                continue;
            }
            if wire_type != WireType::LengthDelimited {
                skip_field(wire_type, number, &mut rest, DecodeContext::default()).ok()?;
                continue;
            }
            let length = prost::decode_length_delimiter(&mut rest).ok()?;
            let value = rest.split_off(..length)?;
            match (kind, number) {
                (Kind::Request, field::AttachRequest::REGISTER) => {
                    self.is_result = false;
                    self.read(value, Kind::Register)?;
                }
                (Kind::Request, field::AttachRequest::FINISHED) => {
                    self.is_result = true;
                    self.read(value, Kind::Finished)?;
                }
                (Kind::Register, field::Register::BUNDLE) => {
                    self.bundle = String::from_utf8_lossy(value).into();
                }
                (Kind::Register, field::Register::OFFERS) => {
                    self.offers += 1;
                    self.read(value, Kind::Offer)?;
                }
                (Kind::Register, field::Register::EXTRAS) => self.read(value, Kind::Extras)?,
                (Kind::Offer, field::Offer::TOOL) => self.read(value, Kind::Tool)?,
                (Kind::Offer, field::Offer::ONLY_FOR) => self.read(value, Kind::SuffixMatch)?,
                (Kind::Offer, field::Offer::FOLDER) => self.read(value, Kind::Folder)?,
                (Kind::Offer, field::Offer::SECRETS) | (Kind::Extras, field::Extras::SECRETS) => {
                    self.read(value, Kind::SecretNeeds)?;
                }
                (Kind::SecretNeeds, field::SecretNeeds::NAMES)
                | (Kind::Tool, field::Tool::REQUIRED_MODEL_INPUTS)
                | (Kind::SuffixMatch, field::SuffixMatch::SUFFIXES)
                | (Kind::Extras, field::Extras::OTHER_TOOLS)
                | (Kind::Folder, field::Folder::EXTENSIONS) => self.list_items += 1,
                (Kind::Finished, field::CallFinished::RESULT) => self.read(value, Kind::Result)?,
                (Kind::Result, field::ToolResult::CONTENT) => self.blocks += 1,
                _ => {}
            }
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use prost_types::{DescriptorProto, FileDescriptorSet, field_descriptor_proto::Label};

    use super::*;
    use crate::proto::v1::DESCRIPTORS;

    /// The field numbers that lead to each list.
    fn lists(all: &[&DescriptorProto], type_name: &str) -> Vec<Vec<u32>> {
        let message = all.iter().find(|it| type_name == format!(".toolgate.v1.{}", it.name()));
        let paths = message.into_iter().flat_map(|it| &it.field).flat_map(|field| {
            let own = (field.label() == Label::Repeated).then(Vec::new);
            let tails = own.into_iter().chain(lists(all, field.type_name()));
            tails.map(|tail| [vec![field.number().cast_unsigned()], tail].concat())
        });
        paths.collect()
    }

    #[test]
    fn every_list_that_the_protocol_has_is_counted() {
        let files = FileDescriptorSet::decode(DESCRIPTORS).unwrap().file;
        let all = Vec::from_iter(files.iter().flat_map(|it| &it.message_type));
        let paths = lists(&all, ".toolgate.v1.AttachRequest");
        assert!(paths.len() >= 5, "{paths:?}");
        for path in paths {
            let wrap = |inner: Vec<u8>, &number: &u32| {
                let mut outer = Vec::new();
                prost::encoding::bytes::encode(number, &inner, &mut outer);
                outer
            };
            let (last, outer) = path.split_last().unwrap();
            let message = outer.iter().rev().fold(wrap(Vec::new(), last).repeat(10), wrap);
            let Counts { offers, list_items, blocks, .. } = Counts::of(&message, 100).unwrap();
            assert!([offers, list_items, blocks].contains(&10), "{path:?}");
        }
    }
}
