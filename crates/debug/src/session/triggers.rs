//! Decides whether threads at a breakpoint, or an access to watched memory, are a reason to stop.

use std::cell::RefCell;
use std::rc::Rc;

use super::breakpoints::{Breakpoint, Memory, Trigger};
use super::process::Peer;
use super::{Focus, Session, Stop};
use crate::error::{Result, bail, say};
use crate::expression::Expression;
use crate::inspect::{History, Inspector, Kernel, Value};
use crate::symbols::Location;
use crate::wire::{Data, Hit, Position, Request, Thread, Touch, Watch, Whereabouts};

impl Session<'_> {
    /// Watches the memory that an expression names now.
    pub fn watch(
        &mut self,
        text: &str,
        on_read: bool,
        on_write: bool,
        condition: Option<&str>,
    ) -> Result<&mut Breakpoint> {
        let (value, watch) = self.watchable(text)?;
        let peer = self.halted.as_ref().map(|halted| Rc::downgrade(&halted.peer)).unwrap_or_default();
        let memory = Memory { text: text.to_owned(), watch: Watch { on_read, on_write, ..watch }, peer, value };
        self.breakpoints.add(Trigger::Memory(memory), condition)
    }

    /// The value, and a watch for writes to it.
    pub fn watchable(&self, text: &str) -> Result<(Value, Watch)> {
        let inspector = self.inspector();
        let mut value = inspector.evaluate_text(text)?;
        if let Some(array) = inspector.strided(&value)? {
            let Some(whole) = array.contiguous() else {
                bail!("The array's elements are not side by side; watch one of them.")
            };
            value = whole;
        }
        if let (Some((element, 0)), Some(length)) = (value.ty.as_array(), inspector.length(&value)?) {
            value = Value { data: None, ..value.part(element.array(length), 0) };
        }
        let Some(address) = value.address() else {
            bail!(
                "`{text}` is not in memory, so it cannot be watched; use a breakpoint with a condition, or `display`."
            )
        };
        if value.ty.size > Data::LONGEST {
            bail!("At most {} bytes can be watched at once.", Data::LONGEST);
        }
        let value = Value::at(value.ty, address);
        let (data, Thread { block, index }) = (inspector.data(&value)?, inspector.thread);
        let space = inspector.object(address).map(|object| object.space).unwrap_or_default();
        let (block, thread) = ((space != "global").then_some(block), (space == "local").then_some(index));
        let watch =
            Watch { number: 0, bytes: address..address + value.ty.size, block, thread, on_read: false, on_write: true };
        Ok((Value { data: Some(data), ..value }, watch))
    }

    /// Deletes the watchpoints on the memory of any other blocks than these.
    pub(super) fn drop_watches_outside(&mut self, peer: &Rc<Peer>, blocks: &[u64]) {
        self.drop_watches("its block has finished", |own| {
            own.is_in(peer) && own.watch.block.is_some_and(|block| !blocks.contains(&block))
        });
    }

    pub(super) fn drop_watches(&mut self, reason: &str, is_over: impl Fn(&Memory) -> bool) {
        for gone in self.breakpoints.all.extract_if(.., |own| own.memory().is_some_and(&is_over)) {
            say!("{} deleted, because {reason}.", gone.title());
        }
    }

    /// Reads watched global memory anew, through any thread.
    pub(super) fn refresh_watches(&mut self, peer: &Rc<Peer>, thread: Thread) -> Result {
        let kernel = self.kernel()?;
        let inspector = Inspector::new(Some(&kernel), thread, &[], &self.history);
        for memory in self.breakpoints.watches(peer).filter(|memory| memory.watch.block.is_none()) {
            memory.value.data = inspector.data(&Value { data: None, ..memory.value.clone() }).ok();
        }
        Ok(())
    }

    /// The first touch that is a stop.
    pub(super) fn next_touch(&mut self, touches: &[Touch]) -> Result<Option<Stop>> {
        let (kernel, mut first) = (self.kernel()?, None);
        for touch in touches {
            let focus = Focus::new(&kernel, touch.thread)?;
            let inspector = Inspector::new(Some(&kernel), touch.thread, focus.selected(), &self.history);
            let Ok(breakpoint) = self.breakpoints.get(touch.watch) else { continue };
            let title = breakpoint.title();
            let Trigger::Memory(memory) = &mut breakpoint.trigger else { continue };
            let Ok(data) = inspector.data(&Value { data: None, ..memory.value.clone() }) else { continue };
            let new = Value { data: Some(data), ..memory.value.clone() };
            let old = Some(std::mem::replace(&mut memory.value, new.clone())).filter(|old| old.data != new.data);
            let (heading, is_wanted) = (format!("{title}: {}", memory.text), old.is_some() || memory.watch.on_read);
            let condition = breakpoint.condition.as_ref().map(|(_, condition)| condition);
            if is_wanted && condition.is_none_or(|own| holds(&inspector, own, &title)) && breakpoint.hit() {
                first.get_or_insert((Stop::Watch { number: touch.watch, heading, old, new }, focus.clone()));
            }
        }
        Ok(first.map(|(stop, focus)| {
            self.set_focus(focus);
            stop
        }))
    }

    /// The first hit that is a stop. Unless they `are_fresh`, threads may have moved on since their hits.
    pub(super) fn next_hit(&mut self, are_fresh: bool) -> Result<Option<Stop>> {
        let Some((peer, kernel)) = self.halted.as_ref().and_then(|own| Some((own.peer.clone(), own.kernel.clone()?)))
        else {
            return Ok(None);
        };
        // During a step, those of other threads wait for `continue`.
        let stepping = self.goal.as_ref().and(self.last_focus);
        let is_due = |(own, hit): &(Rc<Peer>, Hit)| {
            Rc::ptr_eq(own, &peer)
                && kernel.residents.contains(&hit.block)
                && stepping.is_none_or(|own| hit.includes(own))
        };
        while let Some((_, first)) = self.hits.iter().position(is_due).and_then(|index| self.hits.remove(index)) {
            let mut hits = vec![first.clone()];
            self.hits.retain(|(own, hit)| {
                let is_beside = Rc::ptr_eq(own, &peer) && (hit.block, hit.at) == (first.block, first.at);
                hits.extend(is_beside.then(|| hit.clone()));
                !is_beside
            });
            if !are_fresh {
                let all: Vec<Whereabouts> = kernel.ask(&Request::Threads(first.block))?;
                hits.iter_mut().for_each(|hit| hit.threads.retain(|&index| all[index as usize].at == Some(first.at)));
            }
            if let Some(stop) = self.stop_at(&kernel, first.block, first.at, &hits)? {
                return Ok(Some(stop));
            }
        }
        Ok(None)
    }

    /// `hits` are all at one place in one block. Every breakpoint there counts them, and the first that stops is named.
    fn stop_at(&mut self, kernel: &Kernel, block: u64, at: Position, hits: &[Hit]) -> Result<Option<Stop>> {
        let all = |hits: &mut dyn Iterator<Item = &Hit>| hits.flat_map(|hit| hit.threads.clone()).collect::<Vec<_>>();
        let (mut stops, mut spent) = (Vec::new(), Vec::new());
        for breakpoint in self.breakpoints.enabled() {
            let Some(locations) = breakpoint.code_mut().map(|code| code.locations(kernel)) else { continue };
            let Some(&Location { inlined, .. }) = locations.iter().find(|location| location.at == at) else { continue };
            let meeting =
                breakpoint.condition.as_ref().map(|(_, own)| meeting(kernel, &self.history, hits, inlined, own));
            let meeting = meeting.and_then(|own| own.inspect_err(|error| complain(&breakpoint.title(), error)).ok());
            let threads = meeting.unwrap_or_else(|| all(&mut hits.iter()));
            if !threads.is_empty() && breakpoint.hit() {
                spent.extend(breakpoint.is_temporary.then_some(breakpoint.number));
                stops.push((Some(breakpoint.number), breakpoint.title(), threads, Some(inlined)));
            }
        }
        spent.into_iter().for_each(|number| self.breakpoints.remove(number));
        stops.push((
            None,
            "Breakpoint in the program".into(),
            all(&mut hits.iter().filter(|hit| hit.is_compiled_in)),
            None,
        ));
        let Some((number, title, mut threads, inlined)) = stops.into_iter().find(|stop| !stop.2.is_empty()) else {
            return Ok(None);
        };
        threads.sort_unstable();
        let kept = self.last_focus.filter(|own| own.block == block && threads.contains(&own.index));
        let focus = Focus::new(kernel, kept.unwrap_or(Thread { block, index: threads[0] }))?;
        let shown = inlined.map(|inlined| focus.stack.len().saturating_sub(inlined));
        self.set_focus(if let Some(shown) = shown { focus.showing(shown) } else { focus });
        Ok(Some(Stop::Breakpoint { number, title, threads }))
    }
}

/// The threads that meet a condition, in the frame around so many inlined calls.
fn meeting(
    kernel: &Kernel,
    history: &RefCell<History>,
    hits: &[Hit],
    inlined: usize,
    condition: &Expression,
) -> Result<Vec<u32>> {
    let mut chosen = Vec::new();
    for &Hit { block, ref threads, .. } in hits.iter().filter(|hit| !hit.threads.is_empty()) {
        let stack = kernel.stack(Thread { block, index: threads[0] })?;
        let stack = &stack[..stack.len().saturating_sub(inlined)];
        let test = |thread| Inspector::new(Some(kernel), thread, stack, history).holds(condition);
        chosen.extend(kernel.filter(block, threads, test)?);
    }
    Ok(chosen)
}

/// As in gdb, a condition that cannot be evaluated stops the program.
fn holds(inspector: &Inspector, condition: &Expression, title: &str) -> bool {
    inspector.holds(condition).inspect_err(|error| complain(title, error)).unwrap_or(true)
}

fn complain(title: &str, error: &crate::error::Error) {
    say!("Error in testing the condition of {}:\n{error}", title.to_lowercase());
}
