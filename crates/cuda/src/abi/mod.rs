//! The C surface: which entries exist, how a call reaches its body, and the pointers and structs that it brings.
//!
//! Nearly every parameter of both APIs is an integer or a pointer, and so travels as one machine word. A body is an
//! ordinary function whose parameters are decoded from those words; it may leave out trailing ones that it ignores.

mod entry;
mod exports;
mod graph;
mod launch;
mod location;
mod pointer;
mod route;
mod signatures;
mod table;
mod tensor;
mod texture;
mod ticket;
mod transfer;

pub(crate) use entry::entries;
pub use entry::{Argument, Body, Call, Entry, Role, Stream, Words, run};
pub use graph::{
    AllocationNode, CopyNode, Dependencies, EdgeData, FillNode, KernelNode, KernelNodeV2, NodeHeader, NodeTarget,
    NodeType,
};
pub use launch::{Dim3, LaunchAttribute, LaunchConfig, LaunchRequest, PackedArguments, addresses_in};
pub use location::{Grant, Location, Placement};
pub use pointer::{In, Out, Text, fetch, is_readable, peek};
pub use route::{Address, Layer, backend_by_name, export_address};
pub use table::{Id, Variant, id};
pub use tensor::{MapBytes, MapRequest};
pub use texture::{ArrayDescriptor, Format, Resource, TextureDescriptor, resource};
pub use ticket::Ticket;
pub(crate) use transfer::transfer_entries;
pub use transfer::{Copy3d, CopyEnd, CopyRequest, FillRequest, MemoryType, Side};
