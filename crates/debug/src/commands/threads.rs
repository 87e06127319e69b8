//! The commands that move the focus and list threads.

use host::{coordinates, volume};
use report::present::counted;

use super::{Shell, say_table, source, split};
use crate::error::{Result, bail, error, say};
use crate::inspect::{WARP_SIZE, triple};
use crate::wire::{Request, Thread, Whereabouts};

/// How many runs of threads a sentence names.
const MOST_SPANS: usize = 4;

pub fn thread(shell: &mut Shell, text: &str) -> Result {
    cuda(shell, &format!("thread {text}"))
}

pub fn block(shell: &mut Shell, text: &str) -> Result {
    cuda(shell, &format!("block {text}"))
}

/// Takes any of `block B`, `thread T`, `warp W` and `lane L`.
pub fn cuda(shell: &mut Shell, mut text: &str) -> Result {
    let (kernel, old) = (shell.session.kernel()?, shell.session.focus()?.thread);
    let (mut new, mut is_question) = (old, true);
    while !text.is_empty() {
        let (word, rest) = split(text);
        let argument;
        (argument, text) = rest.split_at(rest.find(char::is_alphabetic).unwrap_or(rest.len()));
        let choose = |current: u64, extents| {
            index(argument, current, extents).map_err(|reason| error!("Invalid {word} {}: {reason}.", argument.trim()))
        };
        let (warp, lane, warps) =
            (new.index / WARP_SIZE, new.index % WARP_SIZE, kernel.block_size().div_ceil(WARP_SIZE));
        is_question &= argument.trim().is_empty();
        match word {
            "block" => new.block = choose(new.block, kernel.launch.grid)?,
            "thread" => new.index = choose(new.index.into(), kernel.launch.block)? as u32,
            "warp" => new.index = choose(warp.into(), [warps, 1, 1])? as u32 * WARP_SIZE + lane,
            "lane" => new.index = warp * WARP_SIZE + choose(lane.into(), [WARP_SIZE, 1, 1])? as u32,
            "kernel" => _ = choose(0, [1; 3])?,
            "apply" => bail!("To see all threads, use `info threads` or `lanes EXPRESSION`."),
            _ => bail!("Expected numbers, or `block`, `thread`, `warp` or `lane`, and not \"{word}\"."),
        }
    }
    if is_question {
        say!("[Current focus is {}]", kernel.describe(old));
        return Ok(());
    }
    if new.index >= kernel.block_size() {
        bail!("The block has only {}.", counted(kernel.block_size().into(), "thread", "threads"));
    }
    let stop = shell.session.switch_to(new)?;
    if stop.is_none() {
        say!("[Running block {} up to here]", kernel.block_name(new.block));
    }
    shell.wait(stop).map(|stop| shell.announce(&stop, false))
}

/// A linear index, or coordinates. Those that are left out stay as they are in `current`.
fn index(text: &str, current: u64, extents: [u32; 3]) -> std::result::Result<u64, String> {
    let words =
        text.split(|letter: char| letter.is_whitespace() || "(,)".contains(letter)).filter(|word| !word.is_empty());
    let numbers: Vec<u64> =
        words.map(str::parse).collect::<std::result::Result<_, _>>().map_err(|_| "expected X, X,Y or X,Y,Z")?;
    let mut own = coordinates(current, extents);
    own.iter_mut().zip(&numbers).for_each(|(own, &number)| *own = number);
    let ([x, y, z], [width, height, _]) = (own, extents.map(u64::from));
    match numbers[..] {
        [linear] if linear < volume(extents) => Ok(linear),
        [] | [_, _] | [_, _, _] if own.iter().zip(extents).all(|(&own, extent)| own < extent.into()) => {
            Ok(x + width * (y + height * z))
        }
        _ => Err(format!("the extent is {}", triple(extents))),
    }
}

/// "threads (0..=31,0,0)" and the like, for threads of one block in order.
pub fn spans(shell: &Shell, threads: &[u32]) -> String {
    let Ok(kernel) = shell.session.kernel() else { return String::new() };
    let span = |run: &[u32]| match *run {
        [first, .., last] => format!("{} to {}", kernel.thread_name(first), kernel.thread_name(last)),
        _ => kernel.thread_name(run[0]),
    };
    let runs: Vec<_> = threads.chunk_by(|a, b| a + 1 == *b).take(MOST_SPANS + 1).map(span).collect();
    let more = if runs.len() > MOST_SPANS { ", ..." } else { "" };
    format!(
        "{}: {}{more}",
        counted(threads.len() as u64, "thread", "threads"),
        runs[..runs.len().min(MOST_SPANS)].join(", ")
    )
}

pub fn list(shell: &mut Shell, _: &str) -> Result {
    let (kernel, focus) = (shell.session.kernel()?, shell.session.focus()?.thread);
    let mut rows = vec![["  Block", "Threads", "State", "Place"].map(str::to_owned).to_vec()];
    let mut blocks = kernel.residents.clone();
    blocks.sort_unstable();
    for block in blocks {
        let mut groups: Vec<(Whereabouts, Vec<u32>)> = Vec::new();
        for (index, own) in (0..).zip(kernel.ask::<Vec<Whereabouts>>(&Request::Threads(block))?) {
            match groups.iter_mut().find(|(known, _)| *known == own) {
                Some((_, threads)) => threads.push(index),
                None => groups.push((own, vec![index])),
            }
        }
        for (Whereabouts { at, is_waiting }, threads) in groups {
            let has_focus = block == focus.block && threads.contains(&focus.index);
            let view = shell.session.view_of(Thread { block, index: threads[0] })?;
            let place =
                view.selected().last().map(|frame| format!("{} {}", frame.site.function, source::at(&frame.site)));
            let state = if at.is_none() {
                "exited"
            } else if is_waiting {
                "waiting"
            } else {
                "stopped"
            };
            let name = format!("{} {}", if has_focus { '*' } else { ' ' }, kernel.block_name(block));
            rows.push(vec![name, spans(shell, &threads), state.to_owned(), place.unwrap_or_default()]);
        }
    }
    say_table(&rows);
    Ok(())
}

pub fn kernel(shell: &mut Shell, _: &str) -> Result {
    let kernel = shell.session.kernel()?;
    let name = report::names::shorten(&kernel.symbols.module.function(ptx::FunctionId(kernel.launch.kernel)).name);
    let blocks: Vec<_> = kernel.residents.iter().map(|&block| kernel.block_name(block)).collect();
    say!("{name}, in a grid of {} blocks of {} threads", triple(kernel.launch.grid), triple(kernel.launch.block));
    say!("Running blocks: {}", blocks.join(", "));
    Ok(())
}
