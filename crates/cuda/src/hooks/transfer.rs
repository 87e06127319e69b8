//! Copies and memsets. One that leaves its object is reported, and fails without touching anything.

use host::{Progress, Span};

use crate::abi::{Call, CopyRequest, Entry, FillRequest, entries, is_readable};
use crate::caller::{self, Program};
use crate::error::{INVALID_VALUE, Result};
use crate::process::{self, session};

pub const ENTRIES: &[Entry] = entries![Driver:
    cuMemcpy | cuMemcpyAsync | cuMemcpyPeer | cuMemcpyPeerAsync
        | cuMemcpyHtoD_v2 | cuMemcpyHtoDAsync_v2 | cuMemcpyDtoH_v2 | cuMemcpyDtoHAsync_v2
        | cuMemcpyDtoD_v2 | cuMemcpyDtoDAsync_v2 | cuMemcpy2D_v2 | cuMemcpy2DUnaligned_v2 | cuMemcpy2DAsync_v2
        | cuMemcpy3D_v2 | cuMemcpy3DAsync_v2 | cuMemcpy3DPeer | cuMemcpy3DPeerAsync => copy,
    cuMemsetD8_v2 | cuMemsetD16_v2 | cuMemsetD32_v2 | cuMemsetD8Async | cuMemsetD16Async | cuMemsetD32Async
        | cuMemsetD2D8_v2 | cuMemsetD2D16_v2 | cuMemsetD2D32_v2
        | cuMemsetD2D8Async | cuMemsetD2D16Async | cuMemsetD2D32Async => fill,
];

fn copy(call: Call, request: CopyRequest) -> Result {
    session().count_copy();
    transfer(call, &request.spans())?;
    session().collect(if request.stream.is_none() { Progress::Waited } else { Progress::Running }, &Program);
    Ok(())
}

fn fill(call: Call, request: FillRequest) -> Result {
    transfer(call, &[request.span()])
}

fn transfer(call: Call, spans: &[Span]) -> Result {
    check_transfer(spans)?;
    match call.forward() {
        Err(INVALID_VALUE) if session().transfer_refused(spans, is_readable, &Program) => {
            Err(caller::reported(INVALID_VALUE))
        }
        result => result,
    }
}

/// Fails, with a finding, if a span begins in an allocation and does not fit it.
pub fn check_transfer(spans: &[Span]) -> Result {
    let fits = !process::is_checking() || session().check_transfer(spans, &Program);
    if fits { Ok(()) } else { Err(caller::reported(INVALID_VALUE)) }
}
