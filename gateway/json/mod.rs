//! The JSON on a call's path, read and written many bytes at a step.
//!
//! It knows no schema and no protocol.

#[cfg(test)]
mod fuzz;
mod number;
mod read;
mod tree;
mod write;

pub(super) use self::{
    number::Number,
    read::{parse, parse_if_sparse, parse_mending, parse_whole_if_sparse},
    tree::{Fields, Text, Tree},
    write::{room_to_write, write_string},
};
