//! A kernel that has come to a halt, as the stub in its process shows it.

use std::any::Any;
use std::cell::RefCell;
use std::collections::hash_map::Entry;
use std::rc::Rc;

use host::{coordinates, volume};
use rustc_hash::FxHashMap;
use serde::de::DeserializeOwned;

use crate::error::{Result, error};
use crate::symbols::{Frame, Symbols};
use crate::wire::{Launch, Link, Position, Question, Request, Thread};

pub struct Kernel {
    pub symbols: Rc<Symbols>,
    pub launch: Launch,
    /// The blocks that have started and not finished.
    pub residents: Vec<u64>,
    link: Rc<RefCell<Link>>,
    company: RefCell<Option<Company>>,
}

/// Threads of one block that are looked at in turn, so that one request serves them all.
struct Company {
    block: u64,
    threads: Vec<u32>,
    /// Each is a `Vec` of the question's type.
    answers: FxHashMap<Question, Box<dyn Any>>,
    /// Whether anything has been looked at that may differ between them.
    may_differ: bool,
}

impl Kernel {
    pub fn new(link: Rc<RefCell<Link>>, symbols: Rc<Symbols>, launch: Launch, residents: Vec<u64>) -> Kernel {
        Kernel { symbols, launch, residents, link, company: RefCell::default() }
    }

    pub fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        let mut link = self.link.borrow_mut();
        link.send(request)?;
        Ok(link.receive()?)
    }

    /// Outermost first. Empty unless the thread is live.
    pub fn stack(&self, thread: Thread) -> Result<Vec<Frame>> {
        let calls: Vec<Position> = self.ask(&Request::Stack(thread))?;
        Ok(calls.into_iter().rev().enumerate().flat_map(|(depth, at)| self.symbols.frames_at(depth, at)).collect())
    }

    /// Those of some threads of a block for which `test` holds. They are in order, and in the same calls.
    pub fn filter(&self, block: u64, threads: &[u32], test: impl Fn(Thread) -> Result<bool>) -> Result<Vec<u32>> {
        self.company.replace(Some(Company {
            block,
            threads: threads.to_vec(),
            answers: FxHashMap::default(),
            may_differ: false,
        }));
        let mut common = None;
        let outcomes = threads.iter().map(|&index| {
            let holds = common.map_or_else(|| test(Thread { block, index }), Ok)?;
            common = self.company.borrow().as_ref().filter(|company| !company.may_differ).map(|_| holds);
            Ok(holds.then_some(index))
        });
        let chosen = outcomes.filter_map(Result::transpose).collect();
        self.company.take();
        chosen
    }

    /// What is being worked out depends on the thread.
    pub fn note_difference(&self) {
        self.company.borrow_mut().iter_mut().for_each(|company| company.may_differ = true);
    }

    pub fn ask_thread<T: DeserializeOwned + Clone + 'static>(&self, thread: Thread, question: Question) -> Result<T> {
        let ask = |threads| self.ask::<Vec<T>>(&Request::Each { block: thread.block, threads, question });
        // Only local memory is a thread's own.
        let is_own = !matches!(question, Question::Read { address, .. } if address >> 32 != self.launch.bases[1] >> 32);
        let mut company = self.company.borrow_mut();
        let answer = match company.as_mut().filter(|company| is_own && company.block == thread.block) {
            Some(Company { threads, answers, may_differ, .. }) => {
                *may_differ = true;
                let all = match answers.entry(question) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => new.insert(Box::new(ask(threads.clone())?)),
                };
                let index = threads.binary_search(&thread.index).ok();
                all.downcast_ref::<Vec<T>>().zip(index).and_then(|(all, index)| all.get(index)).cloned()
            }
            None => ask(vec![thread.index])?.pop(),
        };
        answer.ok_or_else(|| error!("The program has no answer for {}.", self.describe(thread)))
    }

    /// For a request that writes. Says whether it could.
    pub fn change(&self, request: &Request) -> Result<bool> {
        self.note_difference();
        self.company.borrow_mut().iter_mut().for_each(|company| company.answers.clear());
        self.ask(request)
    }

    pub fn block_size(&self) -> u32 {
        volume(self.launch.block) as u32
    }

    /// "(3,0,0)"
    pub fn block_name(&self, block: u64) -> String {
        triple(coordinates(block, self.launch.grid))
    }

    pub fn thread_name(&self, index: u32) -> String {
        triple(coordinates(index.into(), self.launch.block))
    }

    /// "block (3,0,0), thread (5,0,0)"
    pub fn describe(&self, thread: Thread) -> String {
        format!("block {}, thread {}", self.block_name(thread.block), self.thread_name(thread.index))
    }
}

pub fn triple([x, y, z]: [impl std::fmt::Display; 3]) -> String {
    format!("({x},{y},{z})")
}
