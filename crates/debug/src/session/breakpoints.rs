//! Breakpoints and watchpoints. They share their numbers, and breakpoints last from one run to the next.

use std::rc::{Rc, Weak};

use super::process::Peer;
use crate::error::{Result, error};
use crate::expression::{Expression, parse};
use crate::inspect::{Kernel, Value};
use crate::symbols::{Location, Place, Symbols};
use crate::wire::{Position, Watch};

#[derive(Default)]
pub struct Breakpoints {
    pub all: Vec<Breakpoint>,
    last_number: u32,
}

pub struct Breakpoint {
    pub number: u32,
    pub trigger: Trigger,
    /// With its text.
    pub condition: Option<(String, Expression)>,
    pub is_enabled: bool,
    pub is_temporary: bool,
    pub hits: u64,
    /// How many more hits to let pass.
    pub ignored: u64,
}

pub enum Trigger {
    Code(Code),
    Memory(Memory),
}

pub struct Code {
    pub place: Place,
    /// For each kernel that has been launched since it was set, by its module and function.
    found: Vec<(Weak<Symbols>, u32, Rc<[Location]>)>,
}

pub struct Memory {
    pub text: String,
    pub watch: Watch,
    pub peer: Weak<Peer>,
    /// As it was last seen.
    pub value: Value,
}

impl Breakpoints {
    pub fn add(&mut self, mut trigger: Trigger, condition: Option<&str>) -> Result<&mut Breakpoint> {
        let (condition, number) = (parse_condition(condition)?, self.last_number + 1);
        if let Trigger::Memory(memory) = &mut trigger {
            memory.watch.number = number;
        }
        self.last_number = number;
        self.all.push(Breakpoint {
            number,
            trigger,
            condition,
            is_enabled: true,
            is_temporary: false,
            hits: 0,
            ignored: 0,
        });
        self.get(number)
    }

    pub fn get(&mut self, number: u32) -> Result<&mut Breakpoint> {
        self.all.iter_mut().find(|own| own.number == number).ok_or_else(|| error!("No breakpoint number {number}."))
    }

    pub fn remove(&mut self, number: u32) {
        self.all.retain(|own| own.number != number);
    }

    pub fn enabled(&mut self) -> impl Iterator<Item = &mut Breakpoint> {
        self.all.iter_mut().filter(|own| own.is_enabled)
    }

    pub fn positions(&mut self, kernel: &Kernel) -> Vec<Position> {
        let all = self.enabled().filter_map(|own| Some(own.code_mut()?.locations(kernel)));
        all.flat_map(|locations| locations.iter().map(|location| location.at).collect::<Vec<_>>()).collect()
    }

    pub fn watches(&mut self, peer: &Rc<Peer>) -> impl Iterator<Item = &mut Memory> {
        self.enabled().filter_map(move |own| match &mut own.trigger {
            Trigger::Memory(memory) if memory.is_in(peer) => Some(memory),
            _ => None,
        })
    }
}

pub fn parse_condition(text: Option<&str>) -> Result<Option<(String, Expression)>> {
    text.map(|text| Ok((text.trim().to_owned(), parse(text)?))).transpose()
}

impl Breakpoint {
    pub fn code(&self) -> Option<&Code> {
        if let Trigger::Code(code) = &self.trigger { Some(code) } else { None }
    }

    pub fn code_mut(&mut self) -> Option<&mut Code> {
        if let Trigger::Code(code) = &mut self.trigger { Some(code) } else { None }
    }

    pub fn memory(&self) -> Option<&Memory> {
        if let Trigger::Memory(memory) = &self.trigger { Some(memory) } else { None }
    }

    /// What gdb calls it.
    pub fn title(&self) -> String {
        let noun = match self.memory().map(|memory| (memory.watch.on_read, memory.watch.on_write)) {
            None if self.is_temporary => "Temporary breakpoint",
            None => "Breakpoint",
            Some((false, _)) => "Watchpoint",
            Some((true, false)) => "Read watchpoint",
            Some((true, true)) => "Access (read/write) watchpoint",
        };
        format!("{noun} {}", self.number)
    }

    /// Counts a hit whose condition holds, and says whether to stop.
    pub fn hit(&mut self) -> bool {
        self.hits += 1;
        let stops = self.ignored == 0;
        self.ignored = self.ignored.saturating_sub(1);
        stops
    }
}

impl Memory {
    pub fn is_in(&self, peer: &Rc<Peer>) -> bool {
        self.peer.ptr_eq(&Rc::downgrade(peer))
    }
}

impl Code {
    pub fn new(place: Place) -> Code {
        Code { place, found: Vec::new() }
    }

    pub fn locations(&mut self, kernel: &Kernel) -> Rc<[Location]> {
        let (symbols, function) = (Rc::downgrade(&kernel.symbols), kernel.launch.kernel);
        if let Some((.., known)) = self.found.iter().find(|(own, entry, _)| own.ptr_eq(&symbols) && *entry == function)
        {
            return known.clone();
        }
        let locations: Rc<[Location]> = kernel.symbols.locate(&self.place, &kernel.launch).into();
        self.found.push((symbols, function, locations.clone()));
        locations
    }

    /// `None` while it is pending.
    pub fn first_location(&self) -> Option<&Location> {
        self.found.iter().find_map(|(.., locations)| locations.first())
    }
}
