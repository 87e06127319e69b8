//! Tensor maps. Their bytes are opaque, so the session is told what each one was made from.

use crate::abi::{Call, Entry, MapBytes, MapRequest, Out, entries};
use crate::caller;
use crate::error::Result;
use crate::process::session;

pub const ENTRIES: &[Entry] = entries![Driver:
    cuTensorMapEncodeTiled | cuTensorMapEncodeIm2col => encode,
    cuTensorMapReplaceAddress => replace_address,
];

fn encode(call: Call, request: MapRequest) -> Result {
    call.forward().map_err(|error| request.violation().map_or(error, |reason| caller::because(error, reason)))?;
    session().tensor_map_encoded(&request.out.get()?, &request.map);
    Ok(())
}

fn replace_address(call: Call, map: Out<MapBytes>, address: u64) -> Result {
    let old = map.get()?;
    call.forward()?;
    session().tensor_map_moved(&old, &map.get()?, address);
    Ok(())
}
