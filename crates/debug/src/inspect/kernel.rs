//! A kernel that has come to a halt, as the stub in its process shows it.

use std::cell::RefCell;
use std::rc::Rc;

use host::{coordinates, volume};
use rustc_hash::FxHashMap;
use serde::de::DeserializeOwned;

use crate::error::Result;
use crate::symbols::{Frame, Symbols};
use crate::wire::{Cell, Item, Launch, Link, Position, Request, Thread};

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
    cells: FxHashMap<(usize, Item), Vec<Cell>>,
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

    /// Runs `look`, which reads the registers of these threads. They are in order.
    pub fn among<T>(&self, block: u64, threads: &[u32], look: impl FnOnce() -> T) -> T {
        self.company.replace(Some(Company { block, threads: threads.to_vec(), cells: FxHashMap::default() }));
        let result = look();
        self.company.take();
        result
    }

    pub fn cell(&self, thread: Thread, depth: usize, item: Item) -> Result<Cell> {
        let ask = |threads| self.ask::<Vec<Cell>>(&Request::Cells { block: thread.block, threads, depth, item });
        let mut company = self.company.borrow_mut();
        let company = company.as_mut().filter(|company| company.block == thread.block);
        let Some((index, company)) =
            company.and_then(|own| Some((own.threads.binary_search(&thread.index).ok()?, own)))
        else {
            return Ok(ask(vec![thread.index])?[0]);
        };
        if !company.cells.contains_key(&(depth, item)) {
            company.cells.insert((depth, item), ask(company.threads.clone())?);
        }
        Ok(company.cells[&(depth, item)][index])
    }

    pub fn set_register(&self, thread: Thread, depth: usize, register: u32, bits: u64) -> Result<bool> {
        self.company.borrow_mut().iter_mut().for_each(|company| company.cells.clear());
        self.ask(&Request::SetRegister { thread, depth, register, bits })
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
